"""Compiled code follows the Python state that it was compiled from."""

import gc
import importlib
import os
import sys
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest
from jit import scripts

import warpfit as wf
from warpfit.errors import ArgumentError
from warpfit.jit import dispatch
from warpfit.language import captures

SCALE = 2


def follows(function, *changes):
    """After each change the compiled function says what Python says: the long way, then by its shortcut."""
    compiled, answers = wf.program(function), []
    for change in (lambda: None, *changes):
        change()
        answers.append(repr(function()))
        assert [repr(compiled()), repr(compiled())] == answers[-1:] * 2
    assert len(set(answers)) == len(answers)


def test_a_global_in_a_kernel(target, monkeypatch):
    @wf.kernel
    def scale(x):
        for i in wf.grid(len(x)):
            x[i] *= SCALE

    x = np.ones(3, np.int32)
    for factor in (2, 2, 3, 3, 2):
        monkeypatch.setitem(globals(), "SCALE", factor)
        scale(x)
    assert x.tolist() == [72] * 3


def test_equal_numbers_of_different_kinds(monkeypatch):
    values = (1, 1.0, True, 0.0, -0.0)
    follows(lambda: SCALE, *(lambda x=x: monkeypatch.setitem(globals(), "SCALE", x) for x in values))


def test_a_closure_cell():
    size = 1

    def grow():
        nonlocal size
        size += 1

    follows(lambda: size, grow)


def test_attributes():
    class Defaults:
        size = 1

    config = SimpleNamespace(inner=Defaults())
    follows(
        lambda: config.inner.size,
        lambda: setattr(Defaults, "size", 2),
        lambda: setattr(config.inner, "size", 3),
        lambda: setattr(config, "inner", Defaults) or setattr(Defaults, "size", 4),
    )


def test_an_attribute_named_by_a_string():
    config, name = SimpleNamespace(), "a size"
    follows(lambda: getattr(config, name, 1), *(lambda x=x: setattr(config, name, x) for x in (2, 3)))


def test_a_property():
    sizes = [1]

    class Config:
        size = property(lambda _: 1000.0 * sizes[0])

    config = Config()
    follows(lambda: config.size, lambda: sizes.insert(0, 2))


def test_what_containers_hold():
    table = {"rows": ([1],), "queue": deque([10])}
    table["itself"] = table
    follows(
        lambda: sum(table["rows"][0]) + table.get("queue")[0],
        lambda: table["rows"][0].append(2),
        lambda: table["rows"][0].__setitem__(0, 1.0),
        lambda: table["queue"].appendleft(20),
        lambda: table.update(rows=([3],)),
    )


def test_an_environment_variable(monkeypatch):
    monkeypatch.setenv("SOME_SIZE", "1")
    follows(lambda: int(os.environ["SOME_SIZE"]), lambda: monkeypatch.setenv("SOME_SIZE", "2"))


def test_default_arguments():
    def helper(first=1, *, rest=[10]):  # noqa: B006
        return first + rest[0]

    follows(
        lambda: helper(),
        lambda: setattr(helper, "__defaults__", (2,)),
        lambda: helper.__kwdefaults__["rest"].insert(0, 20),
        lambda: helper.__kwdefaults__.update(rest=[30]),
    )


def test_what_a_partial_holds():
    rounded = partial(round, 1.234, ndigits=1)
    follows(lambda: rounded(), lambda: rounded.keywords.update(ndigits=2))


def test_a_builtin_that_is_shadowed_later(monkeypatch):
    follows(lambda: abs(-1), lambda: monkeypatch.setitem(globals(), "abs", lambda x: x))


@pytest.mark.parametrize("base", [object, NamedTuple("Pair", [("x", int)])], ids=["object", "named tuple"])
def test_a_method_that_is_replaced(base):
    class Shape(base):
        def size(self):
            return 1

    shape = Shape() if base is object else Shape(0)
    follows(lambda: shape.size(), lambda: setattr(Shape, "size", lambda self: 2))


def test_a_helper_reached_indirectly():
    def inner():
        return 1

    def other():
        return 3

    def rebind():
        nonlocal inner
        inner = lambda: 2  # noqa: E731

    steps = {"first": lambda: inner()}
    follows(
        lambda: steps["first"](),
        rebind,
        lambda: setattr(inner, "__code__", other.__code__),
        lambda: steps.update(first=lambda: 4),
    )


HELPERS = "OFFSET = {}\ndef inner():\n    return {} + OFFSET\ndef outer():\n    return inner()\n"


def test_a_module_that_is_reloaded(tmp_path, monkeypatch):
    def write(*numbers):
        (tmp_path / "reloaded_helpers.py").write_text(HELPERS.format(*numbers))

    write(1, 1)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    helpers = importlib.import_module("reloaded_helpers")
    follows(
        lambda: helpers.outer(),
        lambda: write(1, 20) or importlib.reload(helpers),
        lambda: setattr(helpers, "OFFSET", 300),
    )


@pytest.mark.slow
def test_the_next_process_sees_an_edited_helper(tmp_path):
    code = "import helpers\nprint(wf.program(lambda: helpers.outer())())"
    for offset, term in ((1, 1), (2, 1), (2, 3)):
        (tmp_path / "helpers.py").write_text(HELPERS.format(offset, term))
        assert scripts.run(tmp_path, code) == [str(offset + term)]


def test_a_change_that_fails_to_compile_can_be_taken_back(monkeypatch):
    compiled = wf.program(lambda n: n * SCALE)
    assert compiled(5) == 10
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "SCALE")
        with pytest.raises(wf.CompileError, match="SCALE is not defined"):
            compiled(5)
    gc.collect()
    litter = [bytes([255]) * size for size in range(400) for _ in range(50)]  # over whatever was freed
    assert compiled(len(litter)) == 2 * len(litter)


def test_an_equal_value_compiles_nothing(builds, monkeypatch):
    compiled = wf.program(lambda: SCALE[0])
    for _ in range(3):
        monkeypatch.setitem(globals(), "SCALE", [float("1.5")])
        assert compiled() == 1.5
    assert len(builds) == 1


@dataclass(frozen=True)
class Options:
    value: Any


def apply(function: wf.Const, argument: wf.Const, other=None):
    return function(argument)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: frozenset([x]), lambda x: max(x)),
        (Options, lambda x: x.value),
        (lambda x: Options([x]), lambda x: x.value[0]),
        (lambda x: SimpleNamespace(value=x), lambda x: x.value),
        (lambda x: lambda: x, lambda x: x()),
        (lambda x: lambda y=x: y, lambda x: x()),
    ],
    ids=["number", "set", "dataclass", "dataclass of a list", "object", "closure", "default"],
)
def test_compile_time_arguments_that_python_calls_equal(wrap, unwrap):
    compiled = wf.program(apply)
    for value in (1, 1.0, True, 1):
        assert repr(compiled(unwrap, wrap(value))) == repr(value)


def test_a_compile_time_list_that_changes_in_place():
    compiled, first, second = wf.program(apply), [1], [1]
    assert compiled(sum, first, 0) == compiled(sum, second, 1 << 40) == 1
    second[0] = 2
    assert compiled(sum, second, 0) == 2
    first[0] = 3
    assert [compiled(sum, x, 0) for x in (first, [1], first)] == [3, 1, 3]


def test_a_compile_time_list_that_changes_after_a_refusal():
    compiled, items = wf.program(apply), [1]
    with pytest.raises(ArgumentError, match="does not fit in 64 bits"):
        compiled(sum, items, 1 << 70)
    items[0] = 2
    assert compiled(sum, [1], 0) == 1


def test_a_grid_that_changes_in_place():
    class Count:  # as a tensor does, it hashes by identity
        def __index__(self):
            return self.blocks

    @wf.kernel(block=1)
    def mark(x):
        x[wf.block_idx.x] += 1

    x, grid = np.zeros(3, np.int32), Count()
    for grid.blocks in (1, 3):
        mark[grid](x)
    assert x.tolist() == [2, 1, 1]


def test_a_lambda_that_is_made_again_compiles_once(builds):
    compiled = wf.program(apply)

    def scaled(factor):
        return compiled(lambda x: x * factor, 5)

    assert [scaled(factor) for factor in (2, 3) * 50] == [10, 15] * 50
    assert len(builds) == 2


def test_ever_new_constants_are_warned_of_and_forgotten(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_ROUTES", 4)
    compiled = wf.program(apply)
    with pytest.warns(RuntimeWarning, match="apply has been compiled 4 times.*run-time argument") as caught:
        assert [compiled(len, str(k)) for k in range(9)] == [1] * 9
    assert len(caught) == 1
    assert len(compiled.dispatcher._routes) == 4


class Step(NamedTuple):
    apply: Any
    amount: Any


def test_a_record_that_holds_a_function_is_not_built_again_at_each_call():
    @wf.program
    def stepped(x: int) -> int:
        step = Step(lambda y: y + 1, Step(np.mean, x))
        return step.apply(step.amount.amount)

    assert [stepped(1), stepped(2)] == [2, 3]
    (route,) = stepped.dispatcher._routes.values()
    assert not any(isinstance(x, captures.Result) for x in route.captures.facts.values())


@pytest.mark.parametrize("view", [dict.keys, dict.values, lambda x: [k * v for k, v in x.items()]])
def test_a_view_of_a_dictionary_compiles_again_only_when_it_changes(view, monkeypatch):
    table, builds, build = {1: 2, 3: 4}, [], dispatch.build
    monkeypatch.setattr(dispatch, "build", lambda *args: builds.append(1) or build(*args))
    follows(lambda: sum(view(table)) + sum(table.values()), lambda: table.update({5: 6}))
    assert len(builds) == 2


@pytest.mark.parametrize("in_closure", [False, True])
def test_a_record_does_not_get_what_an_earlier_one_has_become(in_closure):
    def made(n):
        def change(new):
            nonlocal n
            n = options["n"] = new

        options = {"n": n}
        return (0, (lambda: n) if in_closure else options), change

    read = wf.program((lambda x: x[1]()) if in_closure else (lambda x: x[1]["n"]))
    first, change = made(1)
    assert read(first) == 1
    change(2)
    assert [read(made(1)[0]), read(first), read(made(1)[0])] == [1, 2, 1]
