"""Maximum common substructures.

A call goes one way: `api.py` → `molecules/` (tables) → `tasks.py` → `cpu/` or `cuda/`, which run
`mapping/` or `grow/` on the memory of `core/` → `results.py`. Start with `core/search.py`, which
defines the words that the methods use.
"""
