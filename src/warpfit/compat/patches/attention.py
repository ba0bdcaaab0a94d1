"""Deformable attention, as libraries that write it with `grid_sample` call it."""

from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch

import warpfit as wf


def attend(value: Any, value_spatial_shapes: Any, sampling_locations: Any, attention_weights: Any) -> Any:
    """The axes of levels and points may have been merged into one."""
    sizes = tuple((int(height), int(width)) for height, width in value_spatial_shapes)
    if sum(height * width for height, width in sizes) != value.shape[1]:
        return NotImplemented
    if sampling_locations.ndim == 5:
        sampling_locations = sampling_locations.unflatten(3, (len(sizes), -1))
    weights = attention_weights.reshape(sampling_locations.shape[:-1])
    result = wf.deformable_attention(value, *_levels(sizes, value.device), sampling_locations, weights)
    return result.to(torch.promote_types(value.dtype, weights.dtype))


@lru_cache(maxsize=256)
def _levels(sizes: tuple[tuple[int, int], ...], device: Any) -> tuple[Any, Any]:
    starts = [*accumulate((height * width for height, width in sizes[:-1]), initial=0)]
    with torch.inference_mode(False):  # so that a later call can save them for its backward pass
        return torch.tensor(sizes, device=device), torch.tensor(starts, device=device)
