"""Pair functions: their values for each pair, and their sums as a potential."""
