"""The Numba backend. `search.py` runs its phases: survey, index, scan and fill."""
