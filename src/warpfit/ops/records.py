"""Keeping numbers and tuples of numbers in arrays, an array for each field."""

from typing import Any

import warpfit as wf


def arrays_for(model: Any, allocate: Any, count: wf.Int) -> Any:
    """Room for `count` values like `model`, from `wf.shared` or `wf.local`."""
    if isinstance(model, tuple):
        return _like(model, [arrays_for(field, allocate, count) for field in model])
    return allocate(model.dtype, count)


def get(arrays: Any, i: wf.Int) -> Any:
    return _like(arrays, [get(field, i) for field in arrays]) if isinstance(arrays, tuple) else arrays[i]


def put(arrays: Any, i: wf.Int, value: Any) -> None:
    if isinstance(arrays, tuple):
        for k in wf.unroll(range(len(arrays))):
            put(arrays[k], i, value[k])
    else:
        arrays[i] = value


def typed_like(model: wf.Number, number: wf.Number) -> wf.Number:
    """So that an identity does not widen the values that it stands beside."""
    if isinstance(model, tuple):
        return _like(model, [typed_like(field, x) for field, x in zip(model, number, strict=True)])
    return model.dtype(number)


def _like(model: Any, fields: Any) -> Any:
    return tuple(fields) if type(model) is tuple else type(model)(*fields)
