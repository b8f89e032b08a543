"""The searches that store no pair: counts and histograms."""
