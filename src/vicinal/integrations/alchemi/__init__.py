"""The neighbor functions of nvalchemi-toolkit-ops. Import `.torch` or `.jax`."""

__all__: list[str] = []
