"""Pair functions: their values for each pair, and the sums that make a potential."""
