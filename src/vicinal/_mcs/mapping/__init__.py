"""`method="mapping"`: branch and bound over the atom mappings of two molecules."""
