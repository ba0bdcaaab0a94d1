"""Masks, packed to a bit for each pixel."""

from typing import NamedTuple

import warpfit as wf
from warpfit.vision.shapes.boxes import Box, bits_of

BITS = 64
MOST_PIXELS = (1 << 31) - 1


class Mask(NamedTuple):
    words: wf.Array
    edges: Box  # of the pixels that are set
    size: wf.Float

    @property
    def is_proper(self) -> wf.Bool:
        return self.size > 0

    @property
    def bounds(self) -> Box:
        return Box(*[wf.float32(x) for x in self.edges[:4]])

    def overlap(self, other: "Mask") -> wf.Float:
        one, another, count = self.edges, other.edges, wf.int32(0)
        for y in range(max(one.y1, another.y1), min(one.y2, another.y2)):
            for k in range(max(one.x1, another.x1) // BITS, wf.ceil_div(min(one.x2, another.x2), BITS)):
                count += wf.int32(wf.popcount(self.words[y, k] & other.words[y, k]))
        return wf.float64(count)


class Masks(NamedTuple):
    words: wf.Array  # (N, H, words in a row)
    facts: wf.Array  # each mask's greatest MOST_PIXELS - x, MOST_PIXELS - y, x + 1 and y + 1, and its size

    def get(self, i: wf.Int) -> Mask:
        left, top, right, bottom, size = [self.facts[i, k] for k in range(5)]
        return Mask(
            self.words[i], Box(MOST_PIXELS - left, MOST_PIXELS - top, right, bottom), wf.float64(size)
        )

    def is_wanted(self, i: wf.Int) -> wf.Bool:
        return True


def packed(pixels: wf.Array) -> Masks:
    """In a program."""
    n, height, width = pixels.shape
    masks = Masks(
        wf.scratch(wf.uint64, (n, height, wf.ceil_div(width, BITS))), wf.scratch(wf.int32, (n, 5), True)
    )
    pack(pixels, masks)
    return masks


def _is_set(pixels: wf.Vector) -> wf.Vector:
    return pixels > 0.5 if pixels.dtype.is_float else pixels != 0


def _word(row: wf.Array, start: wf.Int) -> wf.Int:
    word = wf.uint64(0)
    if start + BITS > len(row):
        for k in range(len(row) - start):
            word |= wf.uint64(_is_set(row[start + k])) << k
        return word
    for piece in range(0, BITS, 16):
        are_set = _is_set(wf.load(row, start + piece, lanes=16))
        if any(are_set):  # most of a mask is empty
            word |= wf.uint64(bits_of(are_set)) << piece
    return word


@wf.kernel(checked=False)
def pack(pixels: wf.Array, masks: Masks) -> None:
    for i, y in wf.grid(*pixels.shape[:2]):
        left, right, size = MOST_PIXELS, 0, 0
        for k in range(masks.words.shape[2]):
            word = masks.words[i, y, k] = _word(pixels[i, y], k * BITS)
            if word:
                left = min(left, k * BITS + wf.trailing_zeros(word))
                right = (k + 1) * BITS - wf.leading_zeros(word)
                size += wf.popcount(word)
        if size:
            for k, value in enumerate((MOST_PIXELS - left, MOST_PIXELS - y, right, y + 1)):
                wf.atomic_max(masks.facts, (i, k), value)
            wf.atomic_add(masks.facts, (i, 4), size)
