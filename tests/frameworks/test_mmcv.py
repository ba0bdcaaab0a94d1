"""`warpfit.compat.mmcv` beside mmcv's own Python and CPU kernels, built from its source distribution."""

import inspect
import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from warpfit.compat import mmcv as ours

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
torch = pytest.importorskip("torch")

PACKAGE = Path(__file__).parents[2] / "build" / "mmcv-2.2.0" / "mmcv"
UNITS = ["nms", "nms_rotated", "nms_quadri", "box_iou_rotated", "box_iou_quadri", "roi_align_rotated"]
FUNCTIONS = [*UNITS[:-1], "softnms", "roi_align_rotated_forward"]


def call_by_position(kernel, *args, **kwargs):
    return kernel(*args, *kwargs.values())


@pytest.fixture(scope="module")
def theirs():
    """Its modules by name. Importing the package itself would need every one of its kernels."""
    if not PACKAGE.exists():
        pytest.skip("needs mmcv's source, which `make test-all` fetches")
    from torch.utils.cpp_extension import load_inline

    sources = PACKAGE / "ops" / "csrc"
    text = "".join(f'#include "{sources}/pytorch/{x}{unit}.cpp"\n' for unit in UNITS for x in ("", "cpu/"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for ninja
        includes = [str(sources / "common")]
        kernels = load_inline("mmcv_cpu", text, functions=FUNCTIONS, extra_include_paths=includes)
        for name, folder in {"mmcv": PACKAGE, "mmcv.ops": PACKAGE / "ops"}.items():
            patch.setitem(sys.modules, name, package := ModuleType(name))
            package.__path__ = [str(folder)]
        by_position = {x: partial(call_by_position, getattr(kernels, x)) for x in FUNCTIONS}
        loader = SimpleNamespace(load_ext=lambda *_: SimpleNamespace(**by_position))
        patch.setitem(sys.modules, "mmcv.utils", SimpleNamespace(ext_loader=loader))
        undecorated = SimpleNamespace(deprecated_api_warning=lambda *_, **__: lambda function: function)
        patch.setitem(sys.modules, "mmengine.utils", undecorated)
        modules = ["nms", "box_iou_rotated", "box_iou_quadri", "bbox", "iou3d", "roi_align_rotated"]
        yield SimpleNamespace(
            **{k: x for name in modules for k, x in vars(import_module(f"mmcv.ops.{name}")).items()}
        )


def random_boxes(kind, n=300):
    torch.manual_seed(0)
    centres, sizes, angles = torch.rand(n, 2) * 90, torch.rand(n, 2) * 30 + 5, torch.rand(n, 1) * 6 - 3
    if kind == "upright":
        return torch.cat([centres, centres + sizes], 1).round()
    signs = torch.tensor([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
    corners = torch.complex(signs.real * sizes[:, :1], signs.imag * sizes[:, 1:]) * (1j * angles).exp()
    quads = (torch.view_as_real(corners) + centres[:, None]).flatten(1)
    return quads if kind == "quad" else torch.cat([centres, sizes, angles], 1)


def test_the_signatures_are_the_same(theirs):
    def parameters(function):
        return [(x.name, x.default) for x in inspect.signature(function).parameters.values()]

    for name in (x for x in ours.__all__ if not x.startswith(("roi", "Multi"))):
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name))


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("nms", "upright", {"iou_threshold": 0.25}),
        ("nms", "upright", {"iou_threshold": 0.5, "offset": 1, "score_threshold": 0.3, "max_num": 40}),
        ("soft_nms", "upright", {"iou_threshold": 0.25}),
        ("soft_nms", "upright", {"method": "gaussian", "min_score": 0.05, "offset": 1}),
        ("soft_nms", "upright", {"method": "naive", "iou_threshold": 0.5}),
        ("soft_nms", "upright", {"min_score": 2}),
        ("nms_rotated", "rotated", {"iou_threshold": 0.3}),
        ("nms_rotated", "rotated", {"iou_threshold": 0.3, "clockwise": False}),
        ("nms_quadri", "quad", {"iou_threshold": 0.3}),
    ],
)
def test_suppression(theirs, name, kind, options):
    boxes, scores, classes = random_boxes(kind), torch.rand(300), torch.randint(3, (300,))
    expected = getattr(theirs, name)(boxes, scores, **options)
    torch.testing.assert_close(getattr(ours, name)(boxes, scores, **options), expected)
    rows, keep = getattr(ours, name)(boxes.numpy(), scores.numpy(), **options)
    torch.testing.assert_close((torch.from_numpy(rows), torch.from_numpy(keep)), expected)
    for config in ({"type": name, **options}, None):
        batched = [x.batched_nms(boxes, scores, classes, config) for x in (ours, theirs)]
        torch.testing.assert_close(*batched)


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("aligned", [False, True])
def test_overlaps(theirs, mode, aligned):
    for name, kind, options in [
        ("box_iou_rotated", "rotated", {"clockwise": False}),
        ("box_iou_quadri", "quad", {}),
    ]:
        a, b = random_boxes(kind).split(150)
        pair = [getattr(x, name)(a, b, mode, aligned, **options) for x in (ours, theirs)]
        torch.testing.assert_close(*pair, rtol=0, atol=1e-4)


def test_roi_align_rotated(theirs):
    rois = torch.nn.functional.pad(random_boxes("rotated", 20), (1, 0))
    args = torch.rand(1, 3, 24, 24), rois, (3, 2), 0.25, 2, True, True
    torch.testing.assert_close(
        ours.roi_align_rotated(*args), theirs.roi_align_rotated(*args), rtol=0, atol=1e-4
    )
