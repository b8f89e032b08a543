"""What `help()` and `inspect` show for the public names. The adapters have tests of their own."""

import inspect
import pickle
import pickletools
import pydoc

import pytest

import vicinal
from tests.helpers.docstrings import public_objects, run_examples

MODULES = vicinal, vicinal.datasets, vicinal.mcs, vicinal.potentials, vicinal.units
PUBLIC = {name: value for module in MODULES for name, value in public_objects(module).items()}
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
FUNCTIONS = [name for name in PUBLIC if name not in CLASSES]


@pytest.mark.parametrize("name", [*PUBLIC, "vicinal.potentials"])
def test_the_example_prints_what_it_shows(name):
    if name.endswith("pymatgen"):
        pytest.skip("tests/integrations/test_pymatgen.py runs this one")
    run_examples(name, PUBLIC.get(name, vicinal.potentials))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_signature_is_short_and_has_a_real_return_type(name):
    signature = inspect.signature(PUBLIC[name])
    assert len(str(signature)) < 600
    assert signature.return_annotation is not signature.empty
    if name != "vicinal.count_neighbors":  # which returns a bare array of any framework
        assert "Any" not in str(signature).rpartition("->")[2].split("[")[0]


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_its_source_and_pickles_by_its_public_name(name):
    kind = PUBLIC[name]
    assert f"class {kind.__name__}" in inspect.getsource(kind)
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        stored = pickle.dumps(kind, protocol)
        texts = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
        assert "._" not in " ".join(texts)
        assert pickle.loads(stored) is kind


def test_help_shows_how_a_potential_is_called():
    potential = vicinal.potentials.lennard_jones
    assert list(inspect.signature(potential).parameters)[:2] == ["positions", "cutoff"]
    assert "lennard_jones(positions, cutoff" in pydoc.render_doc(potential)


@pytest.mark.parametrize("function", [vicinal.neighbor_list, vicinal.neighbor_matrix])
def test_every_default_that_help_shows_is_the_real_one(function):
    parameters = list(inspect.signature(function).parameters.values())[2:]
    chain, shown = [[x, 0, 0] for x in range(4)], {each.name: each.default for each in parameters}
    assert len(shown) > 20
    assert function(chain, 1.5, **shown).counts.tolist() == [1, 2, 2, 1]
    with pytest.raises(TypeError, match=f"{function.__name__}.*unexpected keyword.*'halve'"):
        function(chain, 1.5, halve=True)
