"""Running the searches of pairs on a GPU."""
