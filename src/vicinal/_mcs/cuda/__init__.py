"""The search for pairs on a GPU."""
