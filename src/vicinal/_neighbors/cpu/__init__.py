"""The CPU backend. `backend.py` is the way in, and `search.py` runs the phases of a search."""
