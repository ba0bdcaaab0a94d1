"""Everyday kernels, written as a newcomer would, each with inputs of a given scale and NumPy's answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import warpfit as wf

TILE = 16


def saxpy(a, x, y):
    for i in wf.grid(len(x)):
        y[i] = a * x[i] + y[i]


def tiled_product(a, b, out):
    a_tile, b_tile = wf.shared(wf.float32, (TILE, TILE)), wf.shared(wf.float32, (TILE, TILE))
    tx, ty = wf.thread_idx.x, wf.thread_idx.y
    row, column = wf.block_idx.y * TILE + ty, wf.block_idx.x * TILE + tx
    (rows, inner), columns = a.shape, b.shape[1]
    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[ty, tx] = a[row, start + tx] if row < rows and start + tx < inner else 0.0
        b_tile[ty, tx] = b[start + ty, column] if start + ty < inner and column < columns else 0.0
        wf.barrier()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        wf.barrier()
    if row < rows and column < columns:
        out[row, column] = total


def n_body(position, mass, out):
    for i in wf.grid(len(position)):
        x, y, z = position[i]
        ax = ay = az = 0.0
        for j in range(len(position)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (squared * math.sqrt(squared))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def stencil(image, out):
    height, width = image.shape
    for i, j in wf.grid(height - 2, width - 2):
        around = image[i, j + 1] + image[i + 2, j + 1] + image[i + 1, j] + image[i + 1, j + 2]
        out[i, j] = 0.25 * around - image[i + 1, j + 1]


def mandelbrot(real, imaginary, limit, out):
    for i, j in wf.grid(*out.shape):
        x, y, steps = real[j], imaginary[i], 0
        while steps < limit and x * x + y * y < 4.0:
            x, y = x * x - y * y + real[j], 2.0 * x * y + imaginary[i]
            steps += 1
        out[i, j] = steps


def sparse_product(starts, columns, values, x, out):
    for row in wf.grid(len(out)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total


def histogram(labels, out):
    for i in wf.grid(len(labels)):
        wf.atomic_add(out, labels[i], 1)


class Case(NamedTuple):
    function: Callable
    arguments: tuple  # the last receives the result
    expected: np.ndarray
    launch: tuple | None = None

    def bound(self, checked=True, **options):
        kernel = wf.kernel(checked=checked, **options)(self.function)
        return kernel[self.launch] if self.launch else kernel


def _reals(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def _saxpy(side):
    x, y = _reals(side * side), _reals(side * side + 1)[1:].copy()
    return Case(saxpy, (2.0, x, y), 2 * x + y)


def _tiled_product(side):
    rows, inner, columns = side // 4 + 3, side // 4 + 1, side // 4 + 2
    a, b = _reals(rows, inner), _reals(inner, columns)
    launch = (-(-columns // TILE), -(-rows // TILE)), (TILE, TILE)
    return Case(tiled_product, (a, b, np.zeros((rows, columns), np.float32)), a @ b, launch)


def _n_body(side):
    position, mass = _reals(2 * side, 3), _reals(2 * side) / side

    def pulled(body):
        apart = position.astype(float) - body
        return mass / ((apart**2).sum(1) + 0.01) ** 1.5 @ apart

    return Case(n_body, (position, mass, np.zeros_like(position)), np.array([*map(pulled, position)]))


def _stencil(side):
    x = _reals(side + 2, side + 2)
    expected = 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) - x[1:-1, 1:-1]
    return Case(stencil, (x, np.zeros_like(expected)), expected)


def _mandelbrot(side, limit=64):
    real, imaginary = (np.linspace(low, 1, side // 2, dtype=np.float32) for low in (-2, -1))
    x, y = np.meshgrid(real, imaginary)
    steps, inside = np.zeros(x.shape, np.int32), np.ones(x.shape, bool)
    with np.errstate(all="ignore"):
        for _ in range(limit):
            inside &= x * x + y * y < 4
            x, y, steps = x * x - y * y + real, 2 * x * y + imaginary[:, None], steps + inside
    return Case(mandelbrot, (real, imaginary, limit, np.zeros_like(steps)), steps)


def _sparse_product(side):
    rng, rows = np.random.default_rng(0), side * side // 32
    starts = np.cumsum([0, *rng.integers(1, 16, rows)], dtype=np.int32)
    owners = np.repeat(np.arange(rows), np.diff(starts))
    columns = ((owners + rng.integers(-500, 500, len(owners))) % rows).astype(np.int32)
    values, x = _reals(len(owners)), _reals(rows)
    expected = np.bincount(owners, values * x[columns])
    return Case(sparse_product, (starts, columns, values, x, np.zeros_like(x)), expected)


def _histogram(side, bins=1 << 16):
    labels = np.random.default_rng(0).integers(0, bins, side * side // 4, np.int32)
    return Case(histogram, (labels, np.zeros(bins, np.int32)), np.bincount(labels, minlength=bins))


CASES = {
    "tiled matrix product": _tiled_product,
    "n-body": _n_body,
    "stencil": _stencil,
    "Mandelbrot": _mandelbrot,
    "sparse product": _sparse_product,
    "histogram": _histogram,
    "saxpy": _saxpy,
}
