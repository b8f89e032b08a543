"""Conversion between the units of the field. It needs the `units` extra."""

from ._arrays.units import factor

__all__ = ["factor"]
