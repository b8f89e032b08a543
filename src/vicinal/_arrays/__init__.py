"""Turning what users pass into arrays that kernels can read."""
