"""Reverse pairs and triplets on the CPU. `backend.py` runs the kernels of the other files."""
