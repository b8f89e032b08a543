"""Maximum common substructures."""
