"""The ways to find the atoms that a row should test."""
