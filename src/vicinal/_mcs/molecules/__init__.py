"""From the molecules that a caller passes to the flat tables that the kernels read."""
