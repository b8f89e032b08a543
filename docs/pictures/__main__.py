"""Draws the layouts and the benchmark plot, and runs the tutorials for the pictures they save."""

from benchmarks import plot

from . import layouts, tutorials

layouts.save_all()
plot.draw(plot.read_table())
tutorials.save_all()
