"""Find the pairs that are similar enough, without solving all the others."""
