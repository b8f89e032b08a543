"""Running the searches on the CPU."""
