"""Multiplying operands: on tensor cores where the chip has some for them, and otherwise with shuffles."""

from typing import Any

import warpfit as wf
from warpfit.matrix.layout import Operand, lanes, unpacked

_WHOLE = "$result, $a, $b, $c;"
_WIDE = {
    wf.float16: f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {_WHOLE}",
    wf.bfloat16: f"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {_WHOLE}",
    wf.float32: f"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {_WHOLE}",
    wf.int8: f"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {_WHOLE}",
}
# The same products, in the smaller steps of the first tensor cores with this layout.
_HALVES, _BYTES = (
    f"mma.sync.aligned.{x}" for x in ("m16n8k8.row.col.f32.f16.f16.f32", "m8n8k16.row.col.s32.s8.s8.s32")
)
_UPPER, _LOWER = "{$result[0], $result[1]}", "{$result[2], $result[3]}"
_NARROW = {
    wf.float16: f"{_HALVES} $result, {{$a[0], $a[1]}}, {{$b[0]}}, $c; "
    f"{_HALVES} $result, {{$a[2], $a[3]}}, {{$b[1]}}, $result;",
    wf.int8: f"{_BYTES} {_UPPER}, {{$a[0]}}, {{$b[0]}}, {{$c[0], $c[1]}}; "
    f"{_BYTES} {_LOWER}, {{$a[1]}}, {{$b[0]}}, {{$c[2], $c[3]}}; "
    f"{_BYTES} {_UPPER}, {{$a[2]}}, {{$b[1]}}, {_UPPER}; {_BYTES} {_LOWER}, {{$a[3]}}, {{$b[1]}}, {_LOWER};",
}


def _instruction(dtype: Any) -> str | None:
    return _WIDE[dtype] if wf.this_chip.has_wide_mma else _NARROW.get(dtype) if wf.this_chip.has_mma else None


def add_product(left: Operand, right: Operand, c: wf.Array) -> None:
    a, b, dtype = left.words, right.words, left.dtype
    if not _instruction(dtype) or (dtype == wf.float32 and not (left.is_tf32 and right.is_tf32)):
        _by_shuffles(a, b, c, dtype)
        return
    for k in range(0, a.shape[1], 2):
        for i in range(0, len(a), 2):
            for j in range(len(b)):
                words = a[i, k], a[i + 1, k], a[i, k + 1], a[i + 1, k + 1]
                sums = _mma(words, (b[j, k], b[j, k + 1]), (*c[i, j], *c[i + 1, j]), dtype)
                c[i, j], c[i + 1, j] = sums[:2], sums[2:]


@wf.native(ptx=lambda a, b, c, dtype: _instruction(dtype))
def _mma(a: Any, b: Any, c: Any, dtype: Any) -> Any:
    """16 x 8 sums, each over eight words."""
    left, right, sums = (
        wf.local(wf.uint32, (2, 2)),
        wf.local(wf.uint32, (1, 2)),
        wf.local(c[0].dtype, (2, 1, 2)),
    )
    left[0], left[1], right[0], sums[0, 0], sums[1, 0] = a[::2], a[1::2], b, c[:2], c[2:]
    _by_shuffles(left, right, sums, dtype)
    return *sums[0, 0], *sums[1, 0]


def _by_shuffles(a: wf.Array, b: wf.Array, c: wf.Array, dtype: Any) -> None:
    """For each word along the sum, a lane fetches that word of its rows and of its columns."""
    me, of_rows = lanes(), wf.local(wf.uint32, len(a))
    for k in range(a.shape[1]):
        for holder in range(me.columns):
            for i in range(len(a)):
                of_rows[i] = wf.shuffle(a[i, k], me.row * me.columns + holder)
            for j in range(c.shape[1]):
                for half in range(2):
                    first = 2 * me.columns * j + half  # the column of the grid's first lane
                    row = (first + 2 * me.column) % me.rows
                    of_column = unpacked(wf.shuffle(b[first // me.rows, k], row * me.columns + holder), dtype)
                    for i in range(len(a)):
                        for x, y in zip(unpacked(of_rows[i], dtype), of_column, strict=True):
                            c[i, j, half] = _multiply_add(c.dtype(x), c.dtype(y), c[i, j, half])


def _multiply_add(x: wf.Number, y: wf.Number, total: wf.Number) -> wf.Number:
    return wf.fma(x, y, total) if total.dtype.is_float else x * y + total
