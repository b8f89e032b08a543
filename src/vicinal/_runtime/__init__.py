"""Machinery that knows nothing of atoms: kernel compilation, SIMD, threads and memory."""
