"""The work that is done on a dataset, and the runner that does it chunk by chunk."""
