"""Adapters for other packages. Import the one that you need; each imports its package."""
