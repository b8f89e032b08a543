"""An `InputError` carries its remedy, and validation reports the two parts apart."""

import copy
import pickle

import numpy as np
import pytest
import torch

import vicinal
from vicinal import InputError

ATOM = np.zeros((1, 3))


@pytest.mark.parametrize("duplicate", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    ("remedy", "message"), [(None, "it is; wrong"), ("mend it", "it is; wrong; mend it")]
)
def test_a_copy_keeps_the_cause_and_the_remedy(duplicate, remedy, message):
    error = duplicate(InputError("it is; wrong", remedy))
    assert (type(error), str(error), error.args) == (InputError, message, (message,))
    assert (error.cause, error.remedy) == ("it is; wrong", remedy)


def test_a_pickle_that_holds_only_the_message_loads():
    error = pickle.loads(b"cvicinal.errors\nInputError\n(Vit is wrong; mend it\ntR.")
    assert (str(error), error.remedy) == ("it is wrong; mend it", None)


@pytest.mark.parametrize(
    ("code", "positions", "cell"),
    [
        ("shape", np.ma.masked_array(ATOM, True), None),
        ("device", ATOM, torch.eye(3)),
        ("dependent_cell", ATOM, np.ones((3, 3))),
        ("not_checked", ATOM + 1e30, np.eye(3)),
    ],
)
def test_a_problem_has_the_parts_of_the_error_that_a_search_raises(code, positions, cell):
    with pytest.raises(InputError) as raised:
        vicinal.neighbor_list(positions, 0.5, cell)
    cause, remedy = raised.value.cause, raised.value.remedy
    assert str(raised.value) == f"{cause}; {remedy}"
    problem = next(each for each in vicinal.validate([1], positions, cell) if each.code == code)
    assert problem.message.endswith(cause) and problem.remedy == remedy


def test_a_semicolon_in_the_cause_does_not_start_the_remedy():
    class Unreadable:
        def __array__(self, *_arguments, **_options):
            raise ValueError("closed; sorry")

    problem = vicinal.validate([1], Unreadable())[0]
    assert problem.message.endswith("closed; sorry") and problem.remedy == "pass an array"
