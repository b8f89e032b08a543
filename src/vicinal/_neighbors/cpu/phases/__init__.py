"""The kernels of a search's phases: survey, index, scan and fill."""
