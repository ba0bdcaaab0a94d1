"""NMS, RoIAlign and Mask R-CNN's masks."""

import math
from typing import Any

import warpfit as wf

VERSIONS = "0.19", "1"


def roi_align(
    input: Any, boxes: Any, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool
) -> Any:
    """Callers may count on the result being contiguous."""
    return wf.roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned).contiguous()


def multiscale_roi_align(
    x_filtered: Any, boxes: Any, output_size: Any, sampling_ratio: int, scales: Any, mapper: Any
) -> Any:
    if scales is None or mapper is None:
        return NotImplemented
    if scales != [2.0**-k for k in range(mapper.k_min, mapper.k_max + 1)] or len(scales) != len(x_filtered):
        return NotImplemented
    if not math.isclose(mapper.eps, 1e-6):
        return NotImplemented
    canonical = {"canonical_scale": mapper.s0, "canonical_level": mapper.lvl0}
    pooled = wf.pyramid_roi_align(x_filtered, boxes, output_size, scales[0], sampling_ratio, **canonical)
    return pooled.contiguous()


def paste_masks(masks: Any, boxes: Any, img_shape: Any, padding: int) -> Any:
    return wf.paste_masks(masks, boxes, tuple(img_shape)) if padding == 1 else NotImplemented


REPLACEMENTS = {
    "torchvision.ops.boxes:nms": lambda boxes, scores, iou_threshold: wf.nms(boxes, scores, iou_threshold),
    "torchvision.ops.boxes:batched_nms": lambda boxes, scores, idxs, iou_threshold: wf.batched_nms(
        boxes, scores, idxs, iou_threshold
    ),
    "torchvision.ops.roi_align:roi_align": roi_align,
    "torchvision.ops.poolers:_multiscale_roi_align": multiscale_roi_align,
    "torchvision.models.detection.roi_heads:paste_masks_in_image": paste_masks,
}
