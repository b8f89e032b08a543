"""Searches of arrays that are not NumPy's."""
