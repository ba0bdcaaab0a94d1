"""What `warpfit warm` notes of a script's calls."""

from typing import Any

import numpy as np

from warpfit.derived.door import adapter
from warpfit.derived.examples import ArraySpec
from warpfit.derived.recording import recording
from warpfit.derived.stand_ins import Layout, stand_ins


@adapter("x=T[n]")
def pick(x: Any, classes: Any = None):
    return x


def test_a_list_that_the_script_changes_is_noted_as_it_was():
    x, classes = np.zeros(3, np.float32), [1]
    with recording() as calls:
        pick(x, classes)
        classes.append(2)
        pick(x, classes)
    assert [call.options["classes"] for call in calls.values()] == [[1], [1, 2]]


def test_a_call_whose_closure_has_changed_gives_way_to_one_like_it():
    x, first, second = np.zeros(3, np.float32), *((lambda kept: lambda: kept)([1]) for _ in range(2))
    with recording() as calls:
        pick(x, first)
        first().append(2)
        pick(x, second)
    assert [call.options["classes"]() for call in calls.values()] == [[1]]


def test_made_up_arrays_do_not_hold_what_was_in_memory():
    """A threshold for each class is checked while an operator is compiled."""
    layout = Layout.of(np.ones(16, np.float32), [None], {})
    for make in (lambda: ArraySpec("float32", (16,)).allocate({}), lambda: stand_ins([layout])[0]):
        np.full(16, np.nan, np.float32)  # NumPy hands a small block out again
        np.testing.assert_array_equal(make(), 0)
