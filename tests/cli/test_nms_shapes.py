"""`warpfit nms` on rotated boxes, and merging."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from shapes import FLAT, OWN, clusters, corners_of, load_oriented

from warpfit.cli import main
from warpfit.cli.detections import corners


def run(*arguments):
    return CliRunner().invoke(main, ["nms", "--target", "cpu", *map(str, arguments)], catch_exceptions=False)


def test_rotated_boxes_are_read_written_and_drawn(tmp_path):
    data, out, picture = load_oriented("faces_500_a"), tmp_path / "out.npz", tmp_path / "out.svg"
    assert "give --box-format cxcywha" in run(OWN / "faces_500_a.npz").stderr
    run(OWN / "faces_500_a.npz", "--box-format", "cxcywha", "-o", out, "--plot", picture)
    assert_array_equal(np.load(out)["boxes"], data["boxes"][data["keep_by_class"]])
    assert ElementTree.parse(picture).getroot().tag.endswith("svg")


@pytest.mark.parametrize("box_format", [*FLAT, "xyzwlha"])
def test_every_format_is_drawn_by_its_corners(box_format):
    boxes = clusters(7, box_format, np.random.default_rng(0), dtype=np.float64)[1:]
    drawn, expected = corners(boxes, box_format) @ [1, 1j], corners_of(boxes, box_format) @ [1, 1j]
    assert_allclose(
        np.sort(drawn - np.roll(drawn, 1, 1)), np.sort(expected - np.roll(expected, 1, 1)), atol=1e-9
    )
    assert_allclose(drawn.mean(1), expected.mean(1))


def test_merged_boxes_take_the_place_of_the_kept(tmp_path):
    np.savez(tmp_path / "in.npz", boxes=[[0, 0, 10, 10], [8, 2, 11, 5]], scores=[0.9, 0.8], names=["a", "b"])
    options = "--measure", "ios", "--merge", "enclose", "--plot", tmp_path / "out.png"
    assert "IoS       0.5" in run(tmp_path / "in.npz", "-o", tmp_path / "out.npz", *options).stdout
    written = np.load(tmp_path / "out.npz")
    assert (written["boxes"].tolist(), written["names"].tolist()) == ([[0, 0, 11, 10]], ["a"])


@pytest.mark.parametrize("field", ["bbox", "rbox"])
def test_rotated_coco_results_merge(tmp_path, field):
    records = [{"bbox": [0, 0, 1, 1], field: [x, 0, 8, 4, 0], "score": s} for x, s in ((0, 0.75), (2, 0.25))]
    (source := tmp_path / "in.json").write_text(json.dumps(records))
    assert ("give --box-format cxcywha" in run(source).stderr) == (field == "bbox")
    run(source, "--box-format", "cxcywha", "--merge", "average", "-o", tmp_path / "out.json")
    expected = {"bbox": [-3.5, -2, 8, 4], field: [0.5, 0, 8, 4, 0], "score": 0.75}
    assert json.loads((tmp_path / "out.json").read_text()) == [expected]


@pytest.mark.parametrize(
    ("box_format", "fields"),
    [("xywh", ["bbox"]), ("quad", ["bbox", "poly"]), ("cxcywha", ["bbox", "rbox", "poly"])],
)
def test_the_fields_of_a_merged_record_agree(tmp_path, box_format, fields):
    def record(x, width):
        poly = [x, 0, x + width, 0, x + width, 4, x, 4]
        return {"bbox": [x, 0, width, 4], "rbox": [x + width / 2, 2, width, 4, 0], "poly": poly}

    (source := tmp_path / "in.json").write_text(json.dumps([record(x, 8) | {"score": 1} for x in (0, 1)]))
    run(source, "--box-format", box_format, "--merge", "enclose", "-o", tmp_path / "out.json")
    expected = {name: record(0, 9)[name] for name in fields} | {"score": 1}
    assert json.loads((tmp_path / "out.json").read_text()) == [expected]
