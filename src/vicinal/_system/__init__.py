"""`System` and `validate`: structures with their unit, and the checks of their arrays."""
