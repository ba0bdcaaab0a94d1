"""A program: a work-efficient exclusive scan, whose loops of launches are compiled too.

wf.cumsum is far quicker, since it takes one pass.
"""

import numpy as np

import warpfit as wf


@wf.kernel
def load(x: wf.Array, tree: wf.Array) -> None:
    for i in wf.grid(len(tree)):
        tree[i] = x[i] if i < len(x) else 0


@wf.kernel
def sweep_up(tree: wf.Array, half: int) -> None:
    for pair in wf.grid(len(tree) // (2 * half)):
        right = (2 * pair + 2) * half - 1
        tree[right] += tree[right - half]


@wf.kernel(block=1)
def take_total(tree: wf.Array, total: wf.Array) -> None:
    total[0] = tree[len(tree) - 1]  # before it is cleared, or a further pass would have to find it
    tree[len(tree) - 1] = 0


@wf.kernel
def sweep_down(tree: wf.Array, half: int) -> None:
    for pair in wf.grid(len(tree) // (2 * half)):
        right = (2 * pair + 2) * half - 1
        tree[right - half], tree[right] = tree[right], tree[right] + tree[right - half]


@wf.program
def exclusive_scan(x: wf.Array, out: wf.Array, total: wf.Array) -> None:
    levels = 64 - wf.leading_zeros(max(len(x) - 1, 0))
    tree = wf.scratch(x.dtype, 1 << levels)
    load(x, tree)
    for level in range(levels):
        sweep_up(tree, 1 << level)
    take_total[1](tree, total)
    for level in range(levels - 1, -1, -1):
        sweep_down(tree, 1 << level)
    load(tree, out)


x = np.array([3, 1, 7, 0, 4, 1, 6], np.int32)
out, total = np.empty_like(x), np.empty(1, np.int32)
exclusive_scan(x, out, total)  # one native call, whatever the length
print(out, total)
