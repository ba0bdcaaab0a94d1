"""The post-processing of every kind of head, masks, and RT-DETR's attention."""

from typing import Any

import torch

import warpfit as wf
from warpfit.compat import ultralytics
from warpfit.compat.patches.attention import attend

VERSIONS = "8.4.190", "8.5"


def non_max_suppression(
    prediction: Any, conf_thres: float, iou_thres: float, classes: Any, agnostic: bool, multi_label: bool,
    max_det: int, nc: int, max_time_img: float, max_nms: int, max_wh: int, rotated: bool, end2end: bool,
    return_idxs: bool,
) -> Any:  # fmt: skip
    """Ultralytics takes six columns for an end-to-end head, even if it is given `nc`."""
    head = prediction[0] if isinstance(prediction, (list, tuple)) else prediction
    return ultralytics.non_max_suppression(
        head, conf_thres, iou_thres, classes, agnostic, multi_label, max_det, nc, max_time_img, max_nms,
        max_wh, rotated, end2end or head.shape[-1] == 6, return_idxs,
    )  # fmt: skip


def process_mask(protos: Any, masks_in: Any, bboxes: Any, shape: Any, upsample: bool) -> Any:
    if not upsample:
        return NotImplemented
    return wf.assemble_masks(protos, masks_in, bboxes, tuple(shape)).view(torch.uint8)


REPLACEMENTS = {
    "ultralytics.utils.nms:non_max_suppression": non_max_suppression,
    "ultralytics.utils.ops:process_mask": process_mask,
    "ultralytics.nn.modules.utils:multi_scale_deformable_attn_pytorch": attend,
}
