"""Draws the manual's pictures that show results: `python -m docs.pictures`."""
