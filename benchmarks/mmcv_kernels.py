"""Builds mmcv's kernels from its source distribution, which `make bench` unpacks. It takes about a minute."""

import os
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

HERE = Path(__file__).parent
SOURCES = HERE.parent / "build" / "mmcv-2.2.0" / "mmcv" / "ops" / "csrc"
UNITS = ("nms_rotated", "box_iou_rotated", "iou3d", "ms_deform_attn")


def load() -> Any:
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "{}.{}".format(*torch.cuda.get_device_capability()))
    headers = Path(torch.__file__).parents[1] / "nvidia" / "cu13" / "include"  # which a slim toolkit lacks
    return cpp_extension.load(
        "mmcv_kernels",
        [str(HERE / "mmcv.cpp"), *(str(SOURCES / "pytorch" / "cuda" / f"{x}_cuda.cu") for x in UNITS)],
        extra_include_paths=[str(SOURCES / "common"), str(SOURCES / "common" / "cuda")],
        extra_cuda_cflags=["-DMMCV_WITH_CUDA", "-Xcompiler", f"-idirafter,{headers}"],
    )
