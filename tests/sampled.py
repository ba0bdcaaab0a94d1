"""RoIAlign, deformable attention and masks in plain NumPy, in float64."""

import math

import numpy as np


def _pixels(coordinate, extent):
    if not -1 <= coordinate <= extent:
        return []
    coordinate = min(max(coordinate, 0), extent - 1)
    low = int(coordinate)
    return [(low, 1 - (coordinate - low)), (min(low + 1, extent - 1), coordinate - low)]


def roi_matrix(row, shape, size, scale, ratio, aligned, turn=0):
    """(bins, bins, H, W): the weight of each pixel in each bin."""
    a, b, c, d = (float(x) * scale for x in row[1:5])
    width, height = (c, d) if turn else (c - a, d - b)
    width, height = (width, height) if aligned else (max(width, 1), max(height, 1))
    centre = np.array([a, b] if turn else [a + width / 2, b + height / 2]) - 0.5 * aligned
    cos, sin = (f(turn * float(row[-1])) for f in (math.cos, math.sin))
    counts = [
        ratio if ratio > 0 else max(math.ceil(x / n), 0) for x, n in zip((height, width), size, strict=True)
    ]
    weights = np.zeros((*size, *shape))
    for i, j in np.ndindex(size[0] * counts[0], size[1] * counts[1]):
        v, u = (
            height * ((i + 0.5) / (size[0] * counts[0]) - 0.5),
            width * ((j + 0.5) / (size[1] * counts[1]) - 0.5),
        )
        for y, down in _pixels(centre[1] + v * cos - u * sin, shape[0]):
            for x, across in _pixels(centre[0] + v * sin + u * cos, shape[1]):
                weights[i // counts[0], j // counts[1], y, x] += down * across / math.prod(counts)
    return weights


def roi_align(features, boxes, size, *options):
    each = [
        (roi_matrix(x, features.shape[2:], size, *options), features[int(x[0])].astype(float)) for x in boxes
    ]
    return np.stack([np.einsum("ijyx,cyx->cij", *pair) for pair in each])


def roi_align_gradient(gradient, shape, boxes, *options):
    total = np.zeros(shape)
    for row, own in zip(boxes, gradient.astype(float), strict=True):
        total[int(row[0])] += np.einsum(
            "ijyx,cij->cyx", roi_matrix(row, shape[2:], own.shape[1:], *options), own
        )
    return total


def attention(value, shapes, starts, locations, weights):
    """By a tent over every cell."""
    value, locations, weights = (x.astype(float) for x in (value, locations, weights))
    total = 0
    for k, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        x, y = (
            np.maximum(1 - abs(locations[:, :, :, k, :, axis, None] * n - 0.5 - np.arange(n)), 0)
            for axis, n in enumerate((width, height))
        )
        cells = value[:, start : start + height * width].reshape(len(value), height, width, *value.shape[2:])
        total += np.einsum("bqhp,bqhpy,bqhpx,byxhd->bqhd", weights[:, :, :, k], y, x, cells, optimize=True)
    return total.reshape(*total.shape[:2], -1)


def resized(image, size):
    def along(old, new):
        centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        return np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)

    return along(image.shape[-2], size[0]) @ image.astype(float) @ along(image.shape[-1], size[1]).T
