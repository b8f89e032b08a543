"""The kernels of a search, in order: input checks, survey, index, scan, placement and fill."""
