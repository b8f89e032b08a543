"""The kernels of the map from positions and cells to vectors, which `gradients.py` runs."""
