import shutil
import sys
from pathlib import Path

import pytest
from detections import DATA, load_list

import warpfit as wf
from warpfit.backends import nvrtc, tools
from warpfit.plan import gpu_count

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"
pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


def run(*command):
    done = tools.run(*command)
    assert not done.returncode, done.stdout
    return done.stdout


def build(folder, *options):
    run("cmake", "-S", EXAMPLE, "-B", folder / "build", f"-DEXPORTED={folder}", *options)
    run("cmake", "--build", folder / "build")
    return folder / "build" / "nms"


def assert_exact(program, name):
    data, text = load_list(name), program.with_name("boxes.txt")
    run(sys.executable, EXAMPLE / "to_text.py", DATA / f"{name}.npz", text)
    lines = run(program, text, str(data["iou_threshold"])).splitlines()
    assert [int(x) for x in lines if x.isdigit()] == data["keep"].tolist()


def test_on_the_cpu(export, tmp_path):
    export("nms", "cpu")
    program = build(tmp_path)
    assert_exact(program, "crowd_faces")
    assert "cannot read" in tools.run(program, DATA / "demo.npz", "0.5").stdout


@pytest.mark.slow
@pytest.mark.skipif(not tools.find("nvcc"), reason="needs nvcc")
def test_for_a_jetson(export, tmp_path):
    """CUDA 13 has no sm_53, and builds the same source for a later chip. A GPU that is present runs it."""
    export("nms", nvrtc.supported_architectures()[0].replace("sm_50", "sm_53"))
    compilers = tools.by_architecture("nvcc")
    chip = wf.chip("cuda").name if gpu_count() else "sm_53" if "sm_53" in compilers else "sm_75"
    program = build(
        tmp_path, f"-DCMAKE_CUDA_COMPILER={compilers[chip]}", f"-DCMAKE_CUDA_ARCHITECTURES={chip[3:]}-real"
    )
    assert program.exists()
    for name in ("deploy_group", "eval_multilabel", "mosaic_coco") if gpu_count() else ():
        assert_exact(program, name)
