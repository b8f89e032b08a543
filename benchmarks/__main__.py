"""`python -m benchmarks [SECTION ...]` prints Markdown tables. Run nothing else meanwhile."""

import importlib
import platform
import sys
from importlib.metadata import version

import vicinal

SECTIONS = (
    "measures",
    "peers",
    "scaling",
    "queries",
    "two_sets",
    "uneven",
    "graphs",
    "adapters",
    "alchemi_adapter",
    "planner",
    "frameworks",
    "forces",
    "loops",
    "force_fields",
    "substructures",
    "screening",
    "datasets",
    "clusters",
)
PACKAGES = (
    "numba",
    "torch",
    "jax",
    "ase",
    "vesin",
    "matscipy",
    "matscipy-neighbours",
    "nvalchemi-toolkit-ops",
    "neighborlist-rs",
    "scipy",
    "freud-analysis",
    "rdkit",
    "chgnet",
    "matgl",
)

unknown = set(sys.argv[1:]) - set(SECTIONS)
if unknown:
    raise SystemExit(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
print(
    f"{platform.machine()}, {vicinal.get_num_threads()} threads, "
    f"Python {platform.python_version()},"
)
print(", ".join(f"{package} {version(package)}" for package in PACKAGES))
for section in sys.argv[1:] or SECTIONS:
    importlib.import_module(f"benchmarks.{section}").report()
