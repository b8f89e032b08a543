"""Reverse pairs and triplets on a GPU. `backend.py` launches the kernels of the other files."""
