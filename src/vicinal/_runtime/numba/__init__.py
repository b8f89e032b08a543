"""Kernels for the CPU: how they are compiled and cached, and the types that they work on."""
