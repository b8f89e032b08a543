"""The search on CUDA devices."""
