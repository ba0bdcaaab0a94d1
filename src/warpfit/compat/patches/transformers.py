"""The deformable attention of the DETRs and their kin, of which each model has its own copy."""

from typing import Any

from warpfit.compat.patches.attention import attend

VERSIONS = "5", "6"


def forward(
    self: Any,
    value: Any,
    value_spatial_shapes: Any,
    value_spatial_shapes_list: Any,
    level_start_index: Any,
    sampling_locations: Any,
    attention_weights: Any,
    im2col_step: int,
) -> Any:
    return attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def attend_v2(
    value: Any,
    value_spatial_shapes: Any,
    sampling_locations: Any,
    attention_weights: Any,
    num_points_list: list[int],
    method: str,
) -> Any:
    if method != "default" or len(set(num_points_list)) != 1:
        return NotImplemented
    return attend(value, value_spatial_shapes, sampling_locations, attention_weights)


_MODELS: list[tuple[str, Any, str]] = [
    (
        "MultiScaleDeformableAttention.forward",
        forward,
        "deformable_detr rt_detr rf_detr lw_detr grounding_dino mm_grounding_dino omdet_turbo",
    ),
    ("multi_scale_deformable_attention", attend, "mask2former oneformer"),
    ("multi_scale_deformable_attention_v2", attend_v2, "rt_detr_v2 d_fine"),
]
REPLACEMENTS = {
    f"transformers.models.{model}.modeling_{model}:{name}": ours
    for name, ours, models in _MODELS
    for model in models.split()
}
