"""Conversion between the units of atomistic simulation. It needs the `units` extra."""

from ._arrays.units import factor

__all__ = ["factor"]
