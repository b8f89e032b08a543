"""The neighbor search on CUDA devices.

Start with `search.py`, which launches the kernels in order, and `records.py`, which they share.
"""
