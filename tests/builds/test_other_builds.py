"""The searches again, with bounds checks and for a CPU without SIMD extensions."""

import pytest
from support import ROOT, run_python


@pytest.mark.parametrize(
    "build", [{"NUMBA_BOUNDSCHECK": 1}, {"NUMBA_CPU_NAME": "generic"}], ids=["bounds", "generic"]
)
def test_other_builds(build):
    files = [
        ROOT / f"tests/test_{name}.py" for name in ("hard_cases", "geometry", "options", "layouts")
    ]
    files += [
        f"{ROOT}/tests/test_verlet.py::test_{name}"
        for name in ("any_walk_on_threads", "a_liquid_with_long_rows")
    ]
    files += [
        f"{ROOT}/tests/test_mcs_{name}"
        for name in (
            "search.py::test_sets_equal_brute_force",
            "search.py::test_larger_pairs_agree_in_any_order_and_with_any_pauses",
            "search.py::test_searches_that_are_long_enough_to_aim_agree_with_growth",
            "search.py::test_the_deepest_searches_fit_their_stacks",
            "inputs.py::test_rdkit_is_read_as_its_functions_tell",
        )
        if "NUMBA_BOUNDSCHECK" in build
    ]
    assert (
        " passed"
        in run_python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *files, **build).stdout
    )
