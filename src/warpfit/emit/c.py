"""Values in C, for host functions and CPU kernels alike: GCC's and Clang's built-ins, and no headers."""

from __future__ import annotations

import math
from dataclasses import replace

from warpfit.emit.expressions import INFIX, Code, Level, folded, tag
from warpfit.emit.halves import SoftHalves
from warpfit.emit.statements import StatementPrinter
from warpfit.ir import nodes as n, types as t
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.types import DType
from warpfit.ir.visit import contains

_PART = """
// GCC compares a vector that is wider than the processor's a lane at a time, so it gets parts.
#if defined __AVX512F__ || defined __clang__
#define WF_PART(bytes) ((bytes) < 64 ? (bytes) : 64)
#elif defined __AVX2__
#define WF_PART(bytes) 32
#else
#define WF_PART(bytes) 16
#endif"""

_COMPARE = """
typedef {lane} part __attribute__((vector_size(WF_PART(sizeof a))));
union {{ __typeof__(a) whole; {mask} mask; part parts[sizeof a / sizeof(part)]; }} x = {{a}}, y = {{b}};
for (unsigned k = 0; k < sizeof a / sizeof(part); k++) x.parts[k] = (part)(x.parts[k] {operator} y.parts[k]);
return x.mask;"""

# GCC does not vectorise the scalar conversions across lanes. The shifts by 31 are comparisons of any width.
_FROM_HALVES = {
    t.float16: """
{ints} bits = __builtin_convertvector(a, {ints}), size = bits & 0x7fff;
{ints} is_tiny = (size - 0x400) >> 31, is_special = (0x7bff - size) >> 31;
{ints} tiny = ({ints})(__builtin_convertvector(size, {floats}) * 5.9604645e-08f);  // 2^-24
{ints} other = (size << 13) + 0x38000000 + (is_special & 0x38000000);
return ({floats})((is_tiny & tiny) | (~is_tiny & other) | ((size - bits) & ~0x7fffffff));""",
    t.bfloat16: """
return ({floats})(__builtin_convertvector(a, {words}) << 16);""",
}
_TO_BFLOATS = """
{words} bits = ({words})a, is_nan = ({words})((0x7f800000 - (({ints})a & 0x7fffffff)) >> 31);
{words} rounded = bits + 0x7fff + (bits >> 16 & 1);  // to nearest, ties to even
return __builtin_convertvector(((is_nan & (bits | 0x7fff0000)) | (~is_nan & rounded)) >> 16, {halves});"""

# The header that has these instructions takes longer to compile than most kernels do.
_BY_INSTRUCTION = """
#if defined __F16C__
enum {{ LANES = sizeof(float[{lanes}]) < WF_WIDEST ? {lanes} : WF_WIDEST / 4 }};
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef short halves __attribute__((vector_size(2 * LANES)));
union {{ {floats} whole; floats parts[{lanes} / LANES]; }} wide;
union {{ {halves} whole; halves parts[{lanes} / LANES]; }} narrow;
{source}.whole = a;
for (int k = 0; k < {lanes} / LANES; k++)
  __asm__("{instruction}" : "=v"({result}.parts[k]) : "v"({source}.parts[k]));
return {result}.whole;
#else{otherwise}
#endif"""
# Four halves fill only the first word of a register.
_FOUR_BY_INSTRUCTION = """
#if defined __F16C__
typedef long long words __attribute__((vector_size(16)));
words from = {spread}, to;
__asm__("{instruction}" : "=x"(to) : "x"(from));
return {gathered};
#else{otherwise}
#endif"""
# Its operands are in the order that keeps the first of two equals, or of two that do not compare.
_EXTREME = """
#if defined __AVX__
typedef {lane} part __attribute__((vector_size(sizeof a < WF_WIDEST ? sizeof a : WF_WIDEST)));
union {{ {vector} whole; part parts[sizeof a / sizeof(part)]; }} x = {{a}}, y = {{b}};
for (unsigned k = 0; k < sizeof a / sizeof(part); k++)
  __asm__("{instruction} %1, %2, %0" : "=v"(x.parts[k]) : "v"(x.parts[k]), "v"(y.parts[k]));
return x.whole;
#else
return {otherwise};
#endif"""
_WIDEST = """
#if defined __AVX512F__
#define WF_WIDEST 64
#else
#define WF_WIDEST 32
#endif"""

_REPR = """
static inline const char *wf_repr(char *text, double a) {
  if (a != a) return "nan";
  bool large = __builtin_fabs(a) >= 1e16, whole = a == __builtin_trunc(a);
  double read = __builtin_nan("");
  for (int digits = !large; read != a && digits <= 17; digits++) {
    __builtin_snprintf(text, 32, large ? "%.*e" : whole ? "%.*f" : "%.*g", digits, a);
    read = strtod(text, 0);
  }
  return text;
}"""


class CPrinter(SoftHalves, StatementPrinter):
    """A vector of bools is a mask: 32 bits a lane, all set for true."""

    library_prefix = "__builtin_"

    def non_finite(self, type: DType, value: float) -> Code:
        call = (
            self.library_name(type, "nan") + '("")'
            if math.isnan(value)
            else self.library_name(type, "inf") + "()"
        )
        return Code(type, "-" * (math.copysign(1, value) < 0) + call, Level.UNARY)

    def apply(self, node: n.Apply) -> Code:
        if node.op in (Op.ADD, Op.SUB) and node.type in (t.float32, t.float64):
            node = replace(node, args=tuple(map(self.hide_zero, node.args)))
        return super().apply(node)

    def hide_zero(self, term: Expr) -> Expr:
        """GCC's parser makes `0.0 - (double)i` a negation, and so -0.0. Its optimiser knows better."""
        if (isinstance(term, n.Const) and term.value) or contains(term, n.Var, n.Load, n.LaunchIndex, Code):
            return term
        return self.call_helper(f"wf_same_{tag(term.type)}", term.type, {"a": term.type}, "return a;", [term])

    def count_bits(self, op: Op, word: Expr) -> Code:
        name = {Op.POPCOUNT: "popcount", Op.LEADING_ZEROS: "clz", Op.TRAILING_ZEROS: "ctz"}[op]
        function = f"__builtin_{name}{'ll' * (word.type.bits == 64)}"
        if op is not Op.POPCOUNT:
            body = f"return a ? {function}(a) : {word.type.bits};"
            function = self.helper(f"wf_{name}_{tag(word.type)}", t.int32, {"a": word.type}, lambda: body)
        return self.call(t.int32, function, [word])

    def print(self, message: n.Message) -> None:
        self.line(f"wf_print({self.format_arguments(message)});")

    def float_arguments(self, value: Expr) -> tuple[str, list[str]]:
        """With a C library at hand, a float64 too gets just the digits that identify it."""
        if value.type.bits == 32:
            return super().float_arguments(value)
        self.define("wf_repr", _REPR.lstrip)
        return "%s", [f"wf_repr((char[32]){{0}}, {self.text(value)})"]

    # Vectors

    def vector_type(self, name: str, type: DType) -> str:
        held = _held_as(type)
        layout = f"__attribute__((vector_size({held.itemsize}), aligned(1)))"
        return f"typedef {self.type(held.scalar)} {name} {layout};"

    def vector_of(self, type: DType, lanes: list[Expr]) -> Code:
        texts = (f"-(int){self.text(x, Level.UNARY)}" if type.kind == "bool" else self.text(x) for x in lanes)
        return Code(type, f"({self.type(type)}){{{', '.join(texts)}}}", Level.UNARY)

    def lane(self, vector: Expr, index: Expr) -> Code:
        text = f"{self.text(vector, Level.ATOM)}[{self.text(index)}]"
        return (
            Code(t.bool_, f"{text} != 0", Level.EQUALITY)
            if vector.type.kind == "bool"
            else Code(vector.type.scalar, text)
        )

    def code(self, expr: Expr) -> Code:
        if isinstance(expr, n.Load) and expr.type.kind == "bool" and expr.type.lanes > 1:
            in_memory = self.load(t.uint8.with_lanes(expr.type.lanes), expr.address)
            return Code(expr.type, f"{self.text(self.converted(expr.type, in_memory))} != 0", Level.EQUALITY)
        return super().code(expr)

    def any_lane(self, mask: DType) -> str:
        if mask.lanes < 4:
            return super().any_lane(mask)
        pieces = " | ".join(f"parts[{k}]" for k in range(mask.lanes // 4))
        pair = self.type(t.uint64.with_lanes(2))
        return (
            f"{pair} parts[{mask.lanes // 4}];\n__builtin_memcpy(parts, &a, sizeof a);\n"
            f"{pair} all = {pieces};\nreturn all[0] | all[1];"
        )

    def vector_operation(self, node: Expr) -> Code:
        return self.native_vector_operation(node) or super().vector_operation(node)

    def native_vector_operation(self, node: Expr) -> Code | None:
        type = node.type
        match node:
            case n.Bitcast(_, value):
                return self.plain_cast(type, value)
            case n.Cast(_, value) if all(map(_is_plain, (type, value.type))):
                return self.converted(type, value)
            case n.Cast(_, value) if _is_plain(type) and value.type.kind == "bool":
                return self.converted(type, Code(value.type, f"-{self.text(value, Level.ATOM)}", Level.UNARY))
            case n.Cast(_, value) if {(x.is_float, x.bits) for x in (type, value.type)} == {
                (True, 16),
                (True, 32),
            }:
                name = f"wf_{tag(value.type)}_to_{tag(type)}"
                return self.call_helper(
                    name, type, {"a": value.type}, lambda: self.halves_converted(type, value.type), [value]
                )
            case n.Apply(op=Op.SELECT, args=(mask, chosen, other)) if mask.type.lanes > 1:
                if isinstance(mask, n.Apply) and mask.op in n.COMPARISONS and mask.args[0].type.bits == 64:
                    wide = self.comparison(mask.op, *mask.args)  # which need not be narrowed on the way
                    mask = Code(t.int64.with_lanes(type.lanes), wide.text, wide.level)
                return self.call(type, self.blend(type, mask.type), [mask, chosen, other])
            case n.Apply(op=Op.SELECT):
                return self.apply(node)
            case n.Apply(op=Op.AND | Op.OR | Op.XOR as op, args=args):
                return self.infix(type, *INFIX[op], *args)
            case n.Apply(op=Op.NOT, args=(value,)):
                return Code(type, f"~{self.text(value, Level.ATOM)}", Level.UNARY)
            case n.Apply(args=args) if not _is_plain(args[0].type):
                return None
            case n.Apply(op=op, args=args) if op in n.COMPARISONS:
                mask = self.comparison(op, *args)
                return mask if args[0].type.bits == 32 else self.converted(type, mask)
            case n.Apply(op=Op.MIN | Op.MAX as op, args=args):
                name = f"wf_{op.name.lower()}_{tag(type)}"
                return self.call_helper(
                    name, type, {"a": type, "b": type}, lambda: self.extreme(op, type), args
                )
            case n.Apply(op=Op.ADD | Op.SUB | Op.MUL | Op.NEG | Op.DIV):
                return self.apply(node)
            case n.Apply(op=Op.SHL | Op.SHR, safe=True):
                return self.apply(node)
        return None

    def extreme(self, op: Op, type: DType) -> str:
        """A helper's body. A C compiler would compare and blend, where x86 has one instruction."""
        left, right = Code(type, "a"), Code(type, "b")
        wins = n.Apply(t.bool_.with_lanes(type.lanes), Op.LT if op is Op.MIN else Op.GT, (right, left))
        choice = self.text(n.Apply(type, Op.SELECT, (wins, right, left)))
        if not type.is_float or type.itemsize < 16:
            return f"return {choice};"
        self.define("WF_WIDEST", _WIDEST.lstrip)
        instruction = f"v{op.name.lower()}p{'s' if type.bits == 32 else 'd'}"
        names = {"lane": self.type(type.scalar), "vector": self.type(type)}
        return _EXTREME.format(**names, instruction=instruction, otherwise=choice)

    def comparison(self, op: Op, left: Expr, right: Expr) -> Code:
        """Its lanes are as wide as the operands'."""
        type = left.type
        if type.itemsize <= 16:
            return self.infix(t.bool_.with_lanes(type.lanes), *INFIX[op], left, right)
        mask = t.dtype("int", type.bits, type.lanes)
        self.define("WF_PART", _PART.lstrip)
        body = _COMPARE.format(lane=self.type(type.scalar), mask=self.type(mask), operator=INFIX[op][0])
        name = self.helper(f"wf_{op.name.lower()}_{tag(type)}", mask, {"a": type, "b": type}, lambda: body)
        return self.call(t.bool_.with_lanes(type.lanes), name, [left, right])

    def converted(self, type: DType, value: Expr) -> Code:
        return Code(type, f"__builtin_convertvector({self.text(value)}, {self.type(type)})")

    def halves_converted(self, to: DType, source: DType) -> str:
        """A helper's body, between vectors of float32 and of halves."""
        halves, lanes = min(to, source, key=lambda x: x.bits), to.lanes
        types = {"floats": t.float32, "ints": t.int32, "words": t.uint32, "halves": halves.scalar}
        names = {word: self.type(x.with_lanes(lanes)) for word, x in types.items()}
        if to is halves and to.scalar is t.float16:
            each = [self.lane(Code(source, "a"), n.Const(t.int32, k)) for k in range(lanes)]
            body = f"\n{folded(f'return {self.vector_of(to, [n.Cast(to.scalar, x) for x in each])};')}"
        else:
            body = (_TO_BFLOATS if to is halves else _FROM_HALVES[halves.scalar]).format(**names)
        if halves.scalar is t.bfloat16 or lanes < 4:
            return body
        instruction = "vcvtps2ph $0, %1, %0" if to is halves else "vcvtph2ps %1, %0"
        if lanes == 4:
            spread, part = ("(words)a", "to[0]") if to is halves else ("{(long long)a}", "to")
            gathered = f"({self.type(to)}){part}"
            return _FOUR_BY_INSTRUCTION.format(
                spread=spread, instruction=instruction, gathered=gathered, otherwise=body
            )
        self.define("WF_WIDEST", _WIDEST.lstrip)
        sides = (
            {"source": "wide", "result": "narrow"} if to is halves else {"source": "narrow", "result": "wide"}
        )
        return _BY_INSTRUCTION.format(**names, **sides, instruction=instruction, lanes=lanes, otherwise=body)

    def blend(self, type: DType, mask: DType) -> str:
        def body() -> str:
            bits = self.type(_held_as(type).unsigned)
            return (
                f"{bits} chosen = __builtin_convertvector(mask, {bits});\n"
                f"return ({self.type(type)})((chosen & ({bits})a) | (~chosen & ({bits})b));"
            )

        name = f"wf_where_{tag(type)}" + "_by_wide" * (mask.kind != "bool")
        return self.helper(name, type, {"mask": mask, "a": type, "b": type}, body)


def _held_as(type: DType) -> DType:
    return t.int32.with_lanes(type.lanes) if type.kind == "bool" else type


def _is_plain(type: DType) -> bool:
    """Whether C holds the lanes as the numbers that they are."""
    return type.is_integer or (type.is_float and type.bits > 16)
