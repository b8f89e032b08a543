"""`method="grow"`: grow fragments of one molecule, and look for them in the others."""
