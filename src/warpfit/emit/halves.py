"""float16 and bfloat16 where a dialect has no such type: a half is its 16 bits, converted by hand."""

from __future__ import annotations

import numpy as np

from warpfit.emit.expressions import Code, ExpressionPrinter, tag
from warpfit.ir import types as t
from warpfit.ir.types import DType

_FRACTION_BITS = {t.float16: 10, t.bfloat16: 7}

# With no branches, so that loops over it vectorise. Adding `coarse` rounds away what a subnormal half lacks.
_TO_HALF = """
{real} size = {fabs}(a), tiny = size + {coarse};
{word} bits = {bits_of_size};
bits += {below_half:#x} + (bits >> {dropped} & 1);  // to nearest, ties to even
{word} is_tiny = -({word})(size < {least_normal});  // a mask, since zeros would confound a branch
bits = (is_tiny & {bits_of_tiny} & 0x7ff) | (~is_tiny & ((bits >> {dropped}) - {rebias:#x}));
bits = size < {overflow} ? bits : size == size ? {infinity:#x} : 0x7fff;
return bits | ({bits_of_a} >> {to_sign} & 0x8000);"""

# A bfloat16 has float32's exponents, so only its fraction needs rounding.
_TO_BFLOAT = """
unsigned bits = {bits_of_a};
return a == a ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : bits >> 16 | 0x7fff;"""

_FROM_HALF = {
    t.bfloat16: "unsigned bits = (unsigned)a << 16;\nreturn {value};",
    t.float16: """
unsigned size = a & 0x7fff, bits = size << 13, is_tiny = -(unsigned)(size < 0x400);
float tiny = size * 5.9604645e-08f;  // 2^-24
bits += size >= 0x7c00 ? 0x70000000 : 0x38000000;
bits = (is_tiny & {bits_of_tiny}) | (~is_tiny & bits) | (a & 0x8000u) << 16;
return {value};""",
}


class SoftHalves(ExpressionPrinter):
    def half_type(self, type: DType) -> str:
        return self.define(f"wf_{tag(type)}", lambda: f"typedef unsigned short wf_{tag(type)};")

    def half_conversion(self, to: DType, source: DType) -> str:
        def body() -> str:
            return self.widening(source) if source.bits == 16 else self.narrowing(to, source)

        return self.helper(f"wf_{tag(source)}_to_{tag(to)}", to, {"a": source}, body)

    def widening(self, half: DType) -> str:
        value = self.bitcast(t.float32, Code(t.uint32, "bits"))
        return _FROM_HALF[half].format(value=value, bits_of_tiny=self._bits_of("tiny", t.float32))

    def narrowing(self, half: DType, source: DType) -> str:
        if (half, source) == (t.bfloat16, t.float32):
            return _TO_BFLOAT.format(bits_of_a=self._bits_of("a", source))
        fraction, wide = _FRACTION_BITS[half], np.finfo(str(source))
        bias, dropped = (1 << 14 - fraction) - 1, wide.nmant - fraction
        return _TO_HALF.format(
            real=self.type(source),
            word=self.type(source.unsigned),
            fabs=self.library_name(source, "fabs"),
            coarse=self.literal(source, 2.0 ** (1 - bias + dropped)),
            overflow=self.literal(source, (2 - 2.0 ** -(fraction + 1)) * 2.0**bias),
            least_normal=self.literal(source, 2.0 ** (1 - bias)),
            infinity=2 * bias + 1 << fraction,
            dropped=dropped,
            below_half=(1 << dropped - 1) - 1,
            rebias=wide.maxexp - 1 - bias << fraction,
            to_sign=source.bits - 16,
            **{f"bits_of_{name}": self._bits_of(name, source) for name in ("a", "size", "tiny")},
        )

    def _bits_of(self, name: str, type: DType) -> Code:
        return self.bitcast(type.unsigned, Code(type, name))
