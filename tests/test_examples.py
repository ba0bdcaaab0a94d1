import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from warpfit.backends import nvrtc


def run(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"), run_name="__main__")


def test_first_kernel():
    assert run("first_kernel")["y"].tolist() == [1, 3, 5, 7, 9]


def test_histogram(target):
    example = run("histogram")
    assert_array_equal(example["counts"], np.bincount(example["pixels"]))


def test_scan_program(target):
    scan = run("scan_program")["exclusive_scan"]
    for n in (0, 1, 2, 7, 1024, 1025):
        x, out, total = np.arange(1, n + 1, dtype=np.int32), np.empty(n, np.int32), np.empty(1, np.int32)
        scan(x, out, total)
        assert_array_equal(np.r_[out, total], np.r_[0, x.cumsum()])


def test_find_a_race(capsys):
    run("find_a_race")
    printed = capsys.readouterr().out
    assert printed.startswith("data race: tile[") and "find_a_race.py:11" in printed
    assert printed.endswith("[127 126 125 124]\n")


def test_jetson(capsys):
    if "sm_53" not in nvrtc.supported_architectures():
        pytest.skip("needs CUDA 12")
    example, printed = run("jetson"), capsys.readouterr().out
    assert "A100 launches (1024, 1, 1)\nJetson Nano fails" in printed
    assert example["planned"].launch.block[0] < 1024 and example["insisted"].resources.registers == 32


def test_detector(capsys):
    run("detector")
    expected = ["cat 0.9 [30. 30. 70. 70.]", "dog 0.7 [160. 160. 240. 240.]", "dog 0.6 [31. 29. 71. 69.]"]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("name", ["keypoint_nms", "centre_nms"])
def test_rules_of_ones_own(name, capsys):
    run(name)
    assert capsys.readouterr().out == "[1 2]\n"


def test_particles():
    height, speed = 1.0, 0.0
    for _ in range(100):
        speed += (-9.8 - 0.01 * abs(speed) * speed) * 0.01
        height += speed * 0.01
        height, speed = (-height, -0.8 * speed) if height < 0 else (height, speed)
    particles = run("particles")["particles"]
    np.testing.assert_allclose(particles.positions.mean(0), [1, 1, height], atol=0.03)
    np.testing.assert_allclose(particles.velocities[:, 0].std(), 0.1, rtol=0.05)
