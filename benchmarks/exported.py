"""Exported NMS, called from examples/cpp, beside the same call from Python."""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import LISTS, argument_parser, load_list, median_wall_us, print_header, print_row

import warpfit as wf

EXAMPLE = Path(__file__).parents[1] / "examples" / "cpp"


def run(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(x) for x in command], capture_output=True, text=True)
    return sys.exit(done.stdout + done.stderr) if done.returncode else done


def build(folder: Path, device: str) -> Path:
    run(sys.executable, "-m", "warpfit", "export", "nms", "--target", device, "-o", folder)
    architecture = f"-DCMAKE_CUDA_ARCHITECTURES={wf.chip(device).name.removeprefix('sm_')}-real"
    run(
        "cmake",
        "-S",
        EXAMPLE,
        "-B",
        folder,
        f"-DEXPORTED={folder}",
        architecture,
        "-DCMAKE_C_FLAGS=-march=native",
    )
    run("cmake", "--build", folder, "--parallel")
    return folder / "nms"


def compare(program: Path, name: str, device: str) -> None:
    data, text = load_list(name), program.with_name("boxes.txt")
    boxes, scores, iou = data["boxes"].astype("f4"), data["scores"].astype("f4"), float(data["iou_threshold"])
    np.savetxt(text, np.c_[boxes, scores], "%.9g")
    done = run(program, text, iou)
    from_python = partial(wf.nms, *(torch.from_numpy(x).to(device) for x in (boxes, scores)), iou)
    if not [*map(int, done.stdout.split())] == from_python().tolist() == data["keep"].tolist():
        sys.exit(f"The answer for {name} is wrong.")
    exported_us, python_us = (
        float(re.findall(r"(\S+) us", done.stderr)[0]),
        median_wall_us(from_python, device),
    )
    print_row(
        name, f"{len(boxes):,}", f"{python_us:,.0f}", f"{exported_us:,.0f}", f"{python_us / exported_us:.2f}"
    )


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    with tempfile.TemporaryDirectory() as folder:
        program = build(Path(folder), device)
        print_header(
            "Median wall µs of one `nms`.",
            device,
            [],
            ["List", "Boxes", "From Python", "Exported", "Speed-up"],
        )
        for name in LISTS:
            compare(program, name, device)
