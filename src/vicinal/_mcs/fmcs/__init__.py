"""RDKit's `FindMCS` on this search, for `integrations/rdkit.py`."""
