"""The derivatives of the language's functions, for kernels and fused functions alike.

A function has one for each argument, which takes the result and then the arguments. At a kink it is the mean
of the two sides, but 0 for `relu`, as in PyTorch.
"""

import math
from collections.abc import Callable
from typing import Any

from warpfit.language.maths import copysign, cos, cosh, exp, log, rint, sin, sinh, sqrt, where

Partial = Callable[..., Any] | int
STEPS = frozenset({"floor", "ceil", "trunc", "rint", "floordiv"})  # whose derivative is 0


def _sign(x: Any) -> Any:
    return where(x == 0, 0.0, copysign(1.0, x))


def _share(y: Any, x: Any, other: Any) -> Any:
    return where(y == x, where(x == other, 0.5, 1.0), 0.0)


def _of_base(y: Any, a: Any, b: Any) -> Any:
    if isinstance(b, (int, float)) and b in (0, 1, 2):
        return 2 * a if b == 2 else b
    return where(b == 0, 0.0, b * a ** (b - 1))


_EXTREME: tuple[Partial, ...] = (_share, lambda y, a, b: _share(y, b, a))
_REMAINDER: tuple[Partial, ...] = (1, lambda y, a, b: rint((y - a) / b))

PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add": (1, 1),
    "sub": (1, -1),
    "neg": (-1,),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "fma": (lambda y, a, b, c: b, lambda y, a, b, c: a, 1),
    "truediv": (lambda y, a, b: 1 / b, lambda y, a, b: a * (1 / b) * (-1 / b)),
    "mod": _REMAINDER,
    "fmod": _REMAINDER,
    "pow": (_of_base, lambda y, a, b: where(y == 0, 0.0, where(a == 0, 0.0, y * log(a)))),
    "abs": (lambda y, x: _sign(x),),
    "copysign": (lambda y, a, b: copysign(1.0, a) * copysign(1.0, b), 0),
    "minimum": _EXTREME,
    "maximum": _EXTREME,
    "relu": (lambda y, x: where(x <= 0, 0.0, 1.0),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "rsqrt": (lambda y, x: -0.5 * y * y * y,),
    "hypot": (lambda y, a, b: where(y == 0, 0.0, a / y), lambda y, a, b: where(y == 0, 0.0, b / y)),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * math.log(2),),
    "expm1": (lambda y, x: exp(x),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: math.log2(math.e) / x,),
    "log10": (lambda y, x: math.log10(math.e) / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "erf": (lambda y, x: 2 / math.sqrt(math.pi) * exp(-x * x),),
    "erfc": (lambda y, x: -2 / math.sqrt(math.pi) * exp(-x * x),),
    "sin": (lambda y, x: cos(x),),
    "cos": (lambda y, x: -sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "asin": (lambda y, x: 1 / sqrt((1 - x) * (1 + x)),),
    "acos": (lambda y, x: -1 / sqrt((1 - x) * (1 + x)),),
    "atan": (lambda y, x: 1 / (1 + x * x),),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "sinh": (lambda y, x: cosh(x),),
    "cosh": (lambda y, x: sinh(x),),
    "tanh": (lambda y, x: 1 - y * y,),
}
