"""Lists of boxes that defeat naive pruning. Each takes a length and gives boxes, scores and classes."""

import numpy as np


def _scattered(n, rng, sizes=(8, 64)):
    corner = rng.uniform(0, 10 * n**0.5, (n, 2))
    return np.c_[corner, corner + rng.uniform(*sizes, (n, 2))]


def identical(n, rng):
    return np.tile([10, 10, 50, 50], (n, 1))


def disjoint(n, rng):
    corner = 10 * np.c_[np.divmod(np.arange(n), int(n**0.5))]
    return np.c_[corner, corner + 9]


def chain(n, rng):
    """At a threshold of 0.5, each overlaps only the next."""
    return np.array([0, 0, 10, 10]) + np.outer(np.arange(n), [3, 0, 3, 0])


def tiny_and_image_sized(n, rng):
    boxes, side = _scattered(n, rng, (0.01, 2)), 10 * n**0.5
    boxes[::2] = side * (np.array([0, 0, 1, 1]) + rng.uniform(-0.3, 0.3, boxes[::2].shape))
    return boxes


def far_outlier(n, rng):
    boxes = _scattered(n, rng)
    boxes[n // 2] = 1e18, 1e18, 2e18, 2e18
    return boxes


def normalised(n, rng):
    return _scattered(n, rng) / (10 * n**0.5 + 64)


def nan_and_infinite(n, rng):
    boxes = _scattered(n, rng)
    return np.where(rng.random((n, 4)) < 0.1, rng.choice([np.nan, np.inf, -np.inf], (n, 4)), boxes)


def a_class_each(n, rng):
    return identical(n, rng) + rng.uniform(-2, 2, (n, 4))


def lines_of_text(n, rng):
    left, top = rng.uniform(0, 100, n), 4 * rng.permutation(n) + rng.uniform(0, 3, n)
    return np.c_[left, top, left + rng.uniform(5, 10, n) * n, top + 10]


def specks(n, rng):
    boxes = _scattered(n, rng)
    boxes[::3, 2:] = boxes[::3, :2] + 0.001
    return boxes


HARD = (
    identical,
    disjoint,
    chain,
    tiny_and_image_sized,
    far_outlier,
    normalised,
    nan_and_infinite,
    a_class_each,
    lines_of_text,
    specks,
)


def hard_list(kind, n, seed=0):
    rng = np.random.default_rng(seed)
    boxes = kind(n, rng).astype(np.float32)
    scores = np.linspace(1, 0, n, dtype=np.float32) if kind is chain else rng.random(n, np.float32)
    return boxes, scores, rng.permutation(n) if kind is a_class_each else None
