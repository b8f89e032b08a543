"""Readers that turn files into structures and molecules, and report each bad record."""
