"""Assembled and pasted masks, against resizing by matrices."""

import numpy as np
import pytest
import sampled
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf

SIZE = 45, 70
BOXES = np.float32(
    [
        [3.2, 4, 40, 30.7], [-9, -9, 99, 99], [60, 40, 61, 40.5], [10, 10, 5, 20], [80, 3, 90, 9],
        [np.nan, 0, 9, 9], [0, 0, 9, np.nan],
    ]
)  # fmt: skip


@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, (11, 17)), (np.float16, (50, 90))])
def test_assembled(target, dtype, shape):
    rng, boxes = np.random.default_rng(0), np.r_[BOXES, np.float32([[-np.inf, -1e30, np.inf, 1e30]])]
    prototypes, coefficients = (
        rng.normal(size=(5, *shape)).astype(dtype),
        rng.normal(size=(5, 8)).astype(dtype).T,
    )
    logits = np.einsum("nc,cyx->nyx", coefficients.astype(float), sampled.resized(prototypes, SIZE))
    (y, x), (x1, y1, x2, y2) = np.indices(SIZE), boxes.T[..., None, None]
    expected = (logits > 0) & (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)
    found, is_clear = wf.assemble_masks(prototypes, coefficients, boxes, SIZE), abs(logits) > 1e-4
    assert found.dtype == bool and is_clear.mean() > 0.999
    assert_array_equal(found[is_clear], expected[is_clear])


def test_pasted(target):
    masks = np.random.default_rng(0).random((7, 1, 6, 6), np.float32)
    expected = np.zeros((7, 1, 245, 270))
    for k, box in enumerate(BOXES[:5]):
        middle, half = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2 * 8 / 6
        (x1, y1), (x2, y2) = (middle - half).astype(int) + 100, (middle + half).astype(int) + 101
        if x1 < x2:
            expected[k, 0, y1:y2, x1:x2] = sampled.resized(np.pad(masks[k, 0], 1), (y2 - y1, x2 - x1))
    found = wf.paste_masks(masks, BOXES, SIZE)
    assert_allclose(found, expected[..., 100:145, 100:170], atol=1e-5)
    wf.paste_masks(
        masks[:, 0], BOXES, SIZE, threshold=0.5, out=(out := np.ones((7, 70, 45), bool).transpose(0, 2, 1))
    )
    assert_array_equal(out, found[:, 0] > 0.5)


def test_nothing_and_mistakes():
    prototypes, coefficients = np.ones((3, 4, 4), np.float32), np.ones((7, 3), np.float32)
    assert wf.assemble_masks(prototypes, coefficients[:0], BOXES[:0], 9).shape == (0, 9, 9)
    assert not wf.assemble_masks(prototypes[:, :0], coefficients, BOXES, 9).any()
    for call, message in [
        (lambda: wf.assemble_masks(prototypes, coefficients.T, BOXES, 9), "coefficients has shape"),
        (lambda: wf.assemble_masks(prototypes, coefficients, BOXES[1:], 9), "boxes has shape"),
        (lambda: wf.assemble_masks(prototypes, coefficients, BOXES, (9, -1)), "a height and a width"),
        (lambda: wf.paste_masks(np.ones((7, 2, 4, 4)), BOXES, 9), "masks has shape"),
        (lambda: wf.paste_masks(np.ones((7, 4, 4)), BOXES, 9, threshold=-1), "0 or more"),
    ]:
        with pytest.raises(wf.ArgumentError, match=message):
            call()
