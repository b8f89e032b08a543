"""Verlet lists with `strict=False` on the CPU. `core/inclusive_state.py` has their words."""
