"""Verlet lists: check the displacements, rebuild where needed, and scan the stored candidates."""
