"""`exp` for a CPU's kernels. Unlike the C library's, it has no branch or table, so loops over it vectorise.

exp(a) is 2^k exp(r), with r within half of log 2, where a short Taylor series is right to the last place.
"""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from warpfit.emit.expressions import Code, ExpressionPrinter, tag
from warpfit.ir.types import DType

_LOG_2 = Decimal(2).ln()
_DEGREE = {32: 7, 64: 13}

_MUL_ADD = """
#if defined __FMA__ || defined __ARM_FEATURE_FMA
return {fma}(a, b, c);
#else
return a * b + c;
#endif"""

_SCALAR = """
{real} shifted = {mul_add}(a, {log2_e}, {shift}), k = shifted - {shift};  // the first's last bits are k too
{real} r = {mul_add}(k, {minus_log_2_low}, {mul_add}(k, {minus_log_2_high}, a));
{real} series = {highest};
{steps}
{word} exponents = {shifted_bits} + {biases};  // of two factors, since 2^k may be out of range
{word} one = exponents / 2 << {fraction}, other = (exponents - exponents / 2) << {fraction};
{real} power = series * {one} * {other};
return a < {least} ? 0 : a > {greatest} ? {infinity} : power;"""

_VECTOR = """
union {{ {vector} whole; {real} lanes[{lanes}]; }} x = {{a}};
#pragma GCC unroll 1
for (int k = 0; k < {lanes}; k++) x.lanes[k] = {scalar}(x.lanes[k]);
return x.whole;"""


def exponential(printer: ExpressionPrinter, type: DType) -> str:
    """The name of its helper, for a float or a vector of them."""
    body = _vector if type.lanes > 1 else _scalar
    return printer.helper(f"wf_exp_{tag(type)}", type, {"a": type}, lambda: body(printer, type))


def _vector(printer: ExpressionPrinter, type: DType) -> str:
    scalar, real = exponential(printer, type.scalar), printer.type(type.scalar)
    return _VECTOR.format(vector=printer.type(type), real=real, lanes=type.lanes, scalar=scalar)


def _scalar(printer: ExpressionPrinter, type: DType) -> str:
    info, word = np.finfo(str(type)), type.unsigned
    shift, unit = 1.5 * 2.0**info.nmant, 2 ** (info.nmant - 11)
    high = round(_LOG_2 * unit) / unit  # so short that its product with k is exact
    terms = [printer.literal(type, 1 / math.factorial(k)) for k in range(_DEGREE[type.bits], -1, -1)]
    numbers = {
        "log2_e": 1 / math.log(2),
        "shift": shift,
        "minus_log_2_high": -high,
        "minus_log_2_low": Decimal(high) - _LOG_2,
        "least": math.floor((info.minexp - info.nmant - 1) * _LOG_2),
        "greatest": math.ceil(info.maxexp * _LOG_2),
        "infinity": math.inf,
    }
    fused = _MUL_ADD.format(fma=printer.library_name(type, "fma"))
    mul_add = printer.helper(f"wf_mul_add_{tag(type)}", type, dict.fromkeys("abc", type), lambda: fused)
    return _SCALAR.format(
        real=printer.type(type),
        word=printer.type(word),
        mul_add=mul_add,
        shifted_bits=printer.bitcast(word, Code(type, "shifted")),
        highest=terms[0],
        steps="\n".join(f"series = {mul_add}(series, r, {x});" for x in terms[1:]),
        biases=2 * (info.maxexp - 1),
        fraction=info.nmant,
        **{name: printer.bitcast(type, Code(word, name)) for name in ("one", "other")},
        **{name: printer.literal(type, float(x)) for name, x in numbers.items()},
    )
