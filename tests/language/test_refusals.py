"""Each mistake is refused with its cause, a remedy, and carets under the code between « and »."""

import re

import numpy as np
import pytest
from language.random_functions import load

import warpfit as wf

CONTEXT = """
import dataclasses, functools, math
import numpy as np

TABLE, NAMES = np.arange(3), {0: 5, 1: 7}

@dataclasses.dataclass
class Point:
    x: int
    def __post_init__(self): pass

@functools.cache
def cached(n):
    return n

def decorate(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@decorate
def decorated(n):
    return n

def sometimes(n):
    if n > 0:
        return n

def twice(n):
    return 2 * n

async def waits(n):
    return n

@wf.kernel
def fill(x):
    for i in wf.grid(len(x)):
        x[i] = 0

@wf.kernel
def single(x, size: wf.Const = 1):
    x[0] = size

@wf.program
def host(x):
    fill(x)

def f(x, m, n):
"""

# The body of f, whose arguments are a float32 vector, an int32 matrix and an int; the cause; the remedy.
IN_KERNELS = [
    # Variables
    ("if n: y = 1\nx[0] = «y»", "y may be unassigned", "give it a value before"),
    ("for i in range(n): y = i\nx[0] = «y»", "y may be unassigned", "give it a value before"),
    ("for i in range(n): pass\nx[0] = «i»", "i may be unassigned", "give it a value before"),
    ("while n > 0:\n    y = n\n    n -= 1\nx[0] = «y»", "y may be unassigned", "give it a value before"),
    ("for i in range(3):\n    if i: x[i] = «y»\n    y = i", "y may be unassigned", "give it a value"),
    (
        "for i in range(3):\n    if n: continue\n    y = i\nx[0] = «y»",
        "y may be unassigned",
        "give it a value",
    ),
    ("for i in (1, 2):\n    if n: break\n    y = i\nx[0] = «y»", "y may be unassigned", "give it a value"),
    ("«total += 1»", "total may be unassigned", "give it a value before"),
    ("x[0] = «missing»", "missing is not defined", "check its spelling"),
    ("row = m[0]\nif n: row = m[1]\nx[0] = «row»[0]", "depends on run-time control", "choose an index"),
    ("y = 1\n«for i in range(n): y = (i, i)»", "another kind of value on the next trip", "use a new name"),
    ("x[0] = «sometimes(n)»", "returns different kinds of value", "return a number"),
    ("«a, b = 1, 2, 3»", "cannot unpack 3 values into 2", "match them"),
    ("«a, b = n»", "counted at compile time, not a run-time int", "use a tuple"),
    # Syntax
    ("«try: pass»\nfinally: pass", "(Try) is not part", "test for the condition"),
    ("«raise ValueError»", "(Raise) is not part", "use `assert"),
    ("«import os»", "(Import) is not part", "top of the file"),
    ("«global TABLE»", "(Global) is not part", "write to an array"),
    ("«class C: pass»", "(ClassDef) is not part", "NamedTuple"),
    ("«del n»", "(Delete) is not part", "leave it out"),
    ("«with wf.target('cpu'): pass»", "(With) is not part", "around the call"),
    ("y = «{1: n}»", "(Dict) is not part", "named tuple"),
    ("y = n in «{1, 2}»", "(Set) is not part", "use a tuple"),
    ("if («y := n»): pass", "(NamedExpr) is not part", "statement of its own"),
    ("«yield n»", "(Yield) is not part", "return a tuple"),
    ("«for i in range(n): pass»\nelse: pass", "`else` on a loop", "set a flag"),
    ("«return n»", "cannot return a value", "write it to an array"),
    ("y = «m @ m»", "@ is not part", "as a loop"),
    ("«twice(**NAMES)»", "** in a call", "name each argument"),
    ("@decorate\n«def g(): pass»", "takes no decorator", "outside"),
    ("y = «[k for k in (1, 2) if k < n]»", "`if` must be known at compile time", "use a for loop"),
    ("y = «[0 for x[0] in (1, 2)]»", "can set only names", "use a for loop"),
    ("y = «[k for k in range(n)]»", "not a run-time range", "plain for loop"),
    # Arrays
    ("«x[n / 2] = 0»", "needs an integer, not a float", "use //"),
    ("y = «x[1.0]»", "needs an integer, not a float", "int()"),
    ("y = «x[0, 0]»", "x has 1 dimension(s) here but got 2", "fewer"),
    ("y = «x[0][0]»", "cannot be indexed", "one index too many"),
    ("«m[0] += 1»", "no arithmetic on a whole row", "loop over it"),
    ("«m[0] = x»", "counted at compile time, not an array", "plain for loop"),
    ("«x[0] = 1j»", "x holds float32", "store .real"),
    ("y = «x[::-1]»", "positive compile-time integer", "compute the index"),
    ("y = «x[m]»", "not an array of 2", "index it down"),
    ("y = «x['a':]»", "not a str", "check this operand"),
    ("«for y in wf.local(int, ()): pass»", "no dimensions has no items", "[()]"),
    ("y = «x[None]»", "not None", "check this operand"),
    ("y = «x + 1»", "not an array of 1", "index it down"),
    ("«x[0] = m[0]»", "not an array of 1", "index it down"),
    ("«if x: pass»", "neither true nor false", "test len(x)"),
    ("y = «x.sum»()", "no attribute sum", "it has shape"),
    ("y = «x(0)»", "cannot be called", "square brackets"),
    ("«TABLE[n] = 0»", "only names and array elements", "wf.local"),
    ("y = «sum(m)»", "counted at compile time, not an array", "plain for loop"),
    ("y = «x if n else m»", "cannot choose between an array", "only numbers"),
    ("«print(x)»", "not an array of 1", "index it down"),
    ("y = «wf.local(wf.int32, n)»", "fixed at compile time", "wf.Const"),
    ("y = «wf.local(wf.int32, 10**6)»", "holds at most", "wf.scratch"),
    ("a, b = wf.local(int, 40_000), «wf.local(int, 30_000)»", "makes 560,000", "wf.scratch"),
    ("y = «wf.shared(wf.int32, -1)»", "negative extent", "check the shape"),
    ("y = «wf.shared(32, wf.int32)»", "a dtype is needed here, not an int", "wf.float32"),
    ("y = «wf.load(wf.local(wf.int32, ()), (), lanes=4)»", "runs along an axis", "one element"),
    ("«wf.atomic_add(x[0], 0, 1)»", "an array is needed here", "the index apart"),
    ("«wf.atomic_or(x, 0, 1)»", "needs an integer array", "wf.atomic_cas"),
    ("«wf.atomic_add(wf.local(int, 1), 0, 1)»", "belongs to one thread", "plain indexing"),
    # Numbers
    ("«m[0, 0] = 2**31»", "2147483648 does not fit in int32", "convert"),
    ("«m[0, 0] = math.inf»", "inf has no value as int32", "keep it in a float"),
    ("«x[0] = 10**400»", "too large for any float", "math.inf"),
    ("y = «x[0] << 1»", "<< needs integers", "wf.bitcast"),
    ("y = «wf.uint64(n) + m[0, 0]»", "no integer type holds both", "convert one"),
    ("y = «n is 1.5»", "`is` cannot compare", "use =="),
    ("y = «wf.bitcast(x[0], wf.int64)»", "cannot read the bits", "convert it"),
    ("y = «wf.bitcast(wf.int64(n), float)»", "no fixed width", "wf.float64"),
    ("y = «wf.popcount(x[0])»", "counted in one integer", "wf.bitcast"),
    ("for i in «range(0, n, 0)»: pass", "step must not be zero", "while loop"),
    ("for i in «range(x[0])»: pass", "needs an integer", "int()"),
    ("y = «min(wf.local(int, 0))»", "of no items", "add one"),
    ("y = «1 // 0»", "at compile time, Python raised ZeroDivisionError", ""),
    ("«assert x.ndim == 2, 'want a matrix'»", "assertion failed: want a matrix", ""),
    # Vectors
    ("y = «wf.load(x, 0, lanes=5)»", "lanes are a compile-time power of two", "up to 64"),
    ("y = «wf.vector(n, n) + wf.load(x, 0, lanes=4)»", "different numbers of lanes", "one width"),
    ("«if wf.vector(n, n): pass»", "neither true nor false", "any(v)"),
    ("«x[0] = wf.vector(n, n)»", "does not fit in one element", "wf.store"),
    ("y = «wf.vector(n, n)[2]»", "has no lane 2", "count from 0"),
    # Tuples and text
    ("y = []\n«y.append»(n)", "a list here is a tuple", "wf.local"),
    ("y = [1, 2]\n«y[0] = n»", "only names and array elements", "wf.local"),
    ("y = «NAMES[n]»", "a dict cannot be indexed with a run-time int", "use a tuple"),
    ("y = «(1, 2)[:n]»", "cannot be indexed with a slice", "one integer"),
    ("y = «(1, 2)[2]»", "IndexError", ""),
    ("print(«'%s' % (n,)»)", "only through an f-string", "f'{x}'"),
    ("print(«'n = ' + n»)", "only through an f-string", "f'{x}'"),
    ("print(«str(n)»)", "str cannot take run-time values", "helper"),
    # Calls
    ("y = «twice(n, n)»", "twice(): too many positional", "it takes (n)"),
    ("y = «wf.sqrt()»", "wf.sqrt(): missing a required", "it takes (x)"),
    ("«wf.atomic_add(x, 1)»", "missing a required", "it takes (array, index, value, order)"),
    ("y = «pow(n, 2, 5)»", "pow(): too many positional", "it takes (x, y)"),
    ("y = «round(x[0], 2)»", "round(): too many positional", "it takes (x)"),
    ("y = «wf.int32(1, 2)»", "takes one value", "pass just that"),
    ("«wf.fence('warp')»", "a fence's scope", "'block', 'device'"),
    ("y = «np.sum(x)»", "sum cannot take run-time values", "one of wf's functions"),
    ("y = «np.zeros(9999)»", "array of up to 65,536 bytes", "pass it as an argument"),
    ("y = «Point(n)»", "Point has a __post_init__", "use a helper"),
    ("y = «cached(n)»", "cached cannot take run-time values", "plain Python"),
    ("y = «decorated(n)»", "wrapper takes **kwargs", "name each parameter"),
    ("y = «waits(n)»", "waits is async", "plain def"),
    ("y = «wf.thread_idx + 1»", "can only concatenate tuple", ""),
    ("«x[wf.thread_idx] = 1»", "not a whole index", "wf.thread_idx.x"),
    ("y = «wf.thread_idx.w»", "has no attribute 'w'", ""),
    ("y = «wf.syncthreads»()", "has no attribute 'syncthreads'", ""),
    ("«wf.barrier»", "is never called", "add ()"),
    # Launches
    ("i = wf.grid(1)\n«x[i] = 0»", "not a wf.grid", "for i in wf.grid(n)"),
    ("i = «wf.grid(1) + 1»", "not a wf.grid", "for i in wf.grid(n)"),
    ("for i in «wf.grid()»: pass", "an extent for each axis", "at least one"),
    ("for i in «wf.grid(m.shape)»: pass", "not a tuple of 2", "spread it with *"),
    ("«for i, j in wf.grid(n): pass»", "names 2 indices, but its wf.grid has 1", "check the rank"),
    ("«i, j = n»", "not a run-time int", "use a tuple"),
    ("for i in wf.grid(n):\n    «for j in wf.grid(n): pass»", "cannot nest", "wf.grid(h, w)"),
    ("for i in «enumerate(wf.grid(n))»: pass", "not a wf.grid", "plain for loop"),
    ("«fill(x)»", "a kernel cannot launch fill", "take off its decorator"),
    ("«host(x)»", "belongs in a program", "move it"),
    ("y = «wf.scratch(int, 1)»", "belongs in a program", "move it"),
]
IN_PROGRAMS = [
    ("«x[0] = 1»", "writing to an array belongs in a kernel", "move it"),
    ("y = «wf.thread_idx.x»", "belongs in a kernel", "move it"),
    ("for i in «wf.grid(n)»: pass", "belongs in a kernel", "move it"),
    ("for i in range(n): y = «wf.scratch(int, 1)»", "in a run-time loop", "before the loop"),
    ("«single[1, n]»(x)", "fixed at compile time", "wf.Const"),
    ("«single[1.5](x)»", "needs an integer", "int()"),
    ("«twice[1]»(n)", "twice is not a kernel", "@wf.kernel"),
    ("«host[1]»(x)", "only a kernel takes [grid, block]", "directly"),
    ("«fill(x, x)»", "too many positional", "it takes (x)"),
    ("«fill[1]»", "is never called", "add ()"),
]


def refusal(decorator, marked):
    text = CONTEXT + "".join(f"    {line}\n" for line in marked.splitlines())
    f = load(re.sub("[«»]", "", text), {"wf": wf, "__name__": "mistakes"})["f"]
    number, line = next((k, x.strip()) for k, x in enumerate(text.splitlines(), 1) if "«" in x)
    before, culprit, after = re.split("[«»]", line)
    with pytest.raises(wf.CompileError) as error:
        decorator(f)(np.zeros(4, np.float32), np.zeros((2, 2), np.int32), 1)
    message, *place = str(error.value).splitlines()
    assert place == [
        f'  File "{f.__code__.co_filename}", line {number}, in f',
        f"    {before}{culprit}{after}",
        f"    {' ' * len(before)}{'^' * len(culprit)}",
    ], message
    return message


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(("marked", "cause", "remedy"), IN_KERNELS, ids=[case[0] for case in IN_KERNELS])
def test_mistakes_in_kernels(marked, cause, remedy):
    message = refusal(lambda f: wf.kernel(f)[1, 32], marked)
    assert cause in message and remedy in message


@pytest.mark.parametrize(("marked", "cause", "remedy"), IN_PROGRAMS, ids=[case[0] for case in IN_PROGRAMS])
def test_mistakes_in_programs(marked, cause, remedy):
    message = refusal(wf.program, marked)
    assert cause in message and remedy in message


def test_a_mistake_in_a_helper_quotes_each_call_that_led_there():
    def größe(x):
        return "é", x[0.5]

    @wf.kernel
    def outer(x):
        x[0] = größe(x)

    with pytest.raises(wf.CompileError) as error:
        outer[1](np.zeros(1))
    assert str(error.value).splitlines()[1:] == [
        f'  File "{__file__}", line {größe.__code__.co_firstlineno + 1}, in größe',
        '    return "é", x[0.5]',
        "                ^^^^^^",
        f'  File "{__file__}", line {größe.__code__.co_firstlineno + 5}, in outer',
        "    x[0] = größe(x)",
        "           ^^^^^^^^",
    ]


def test_sizes_that_are_not_known_in_time():
    @wf.kernel
    def stage(x):
        wf.shared(x.dtype, x[0])[0] = 1

    @wf.program
    def size_by_reading(x):
        return wf.scratch(x.dtype, x[0])[0]

    with pytest.raises(wf.CompileError, match=r"test_refusals.py:\d+: .* before the launch; compute it"):
        stage[1](np.ones(1, int))
    with pytest.raises(wf.CompileError, match=r"test_refusals.py:\d+: .* from the device, .*; size it"):
        size_by_reading(np.ones(1, int))


def test_a_program_returns_only_numbers():
    with pytest.raises(wf.CompileError, match=r"returns an array .* writes arrays through its arguments"):
        wf.program(lambda x: x)(np.ones(1))


def test_an_operator_in_a_kernel():
    @wf.kernel
    def total(x):
        x[0] = wf.sum(x)

    with pytest.raises(wf.CompileError, match="sum is an operator on whole arrays"):
        total[1](np.ones(3))
