"""One fast pass over a system's values, on the device that holds them."""
