"""The operators of detection beside torchvision's and `grid_sample`, alone and in models that train."""

import copy

import pytest

import warpfit as wf

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")

from torch import nn  # noqa: E402
from torch.autograd import gradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torchvision.models import detection  # noqa: E402

import warpfit.compat.torch  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()
    yield
    torch.use_deterministic_algorithms(False)


def boxes_in(side, count, device, dtype=torch.float64):
    corners = (torch.rand(count, 2, dtype=dtype) * 1.1 - 0.1) * side
    return torch.cat([corners, corners + side * torch.rand(count, 2, dtype=dtype) ** 2 + 1], 1).to(device)


def numbered(boxes):
    return torch.cat([torch.arange(len(boxes), device=boxes.device)[:, None] % 2, boxes], 1)


def leaf(*shape, device):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def assert_same_both_ways(ours, theirs, inputs):
    gradient = torch.randn_like(theirs)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(x, inputs, gradient) for x in (ours, theirs)))


def by_grid_sample(value, shapes, starts, locations, weights):
    total, (images, queries, heads) = 0, weights.shape[:3]
    for k, ((height, width), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        level = (
            value[:, start : start + height * width]
            .permute(0, 2, 3, 1)
            .reshape(images * heads, -1, height, width)
        )
        grid, weight = (x[:, :, :, k].transpose(1, 2).flatten(0, 1) for x in (locations, weights))
        total = total + (
            nn.functional.grid_sample(level, 2 * grid - 1, align_corners=False) * weight[:, None]
        ).sum(-1)
    return total.view(images, -1, queries).transpose(1, 2)


def attention_inputs(device, channels=8, queries=3):
    shapes, starts = torch.tensor([[4, 5], [2, 3]], device=device), torch.tensor([0, 20], device=device)
    locations = (leaf(2, queries, 2, 2, 4, 2, device=device) * 0.3 + 0.5).detach().requires_grad_()
    return (
        leaf(2, 26, 2, channels, device=device),
        shapes,
        starts,
        locations,
        leaf(2, queries, 2, 2, 4, device=device),
    )


def calls(device):
    x, boxes = leaf(2, 2, 6, 7, device=device), numbered(boxes_in(12, 4, device))
    turned, coarse = torch.cat([boxes, boxes[:, 1:2]], 1), leaf(2, 2, 3, 4, device=device)
    return {
        "roi_align": (x, boxes, (2, 3), 0.5, -1, True),
        "roi_align_rotated": (
            x.detach().contiguous(memory_format=torch.channels_last).requires_grad_(),
            turned,
            2,
            0.5,
        ),
        "roi_align_levels": (x, boxes, 2, 0.5, 2, False, 3.0, 2, coarse, None, None, None, None),
        "deformable_attention": attention_inputs(device),
        "box_iou": (boxes_in(3, 5, device).requires_grad_(), boxes_in(3, 4, device).requires_grad_()),
    }


NAMES = ["roi_align", "roi_align_rotated", "roi_align_levels", "deformable_attention", "box_iou"]


@pytest.mark.parametrize("name", NAMES)
def test_gradcheck_and_opcheck(device, name):
    args, op = calls(device)[name], getattr(torch.ops.warpfit, name)
    assert gradcheck(op, args, nondet_tol=1e-12)
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}
    torch.use_deterministic_algorithms(True)
    assert gradcheck(op, args, fast_mode=True)


@pytest.mark.parametrize(("ratio", "aligned"), [(-1, False), (2, True)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_roi_align_is_torchvisions(device, ratio, aligned, layout):
    x, boxes = leaf(2, 16, 20, 30, device=device), [boxes_in(100, n, device) for n in (30, 7)]
    ours = wf.roi_align(x.contiguous(memory_format=layout), boxes, 7, 0.25, ratio, aligned)
    assert ours.is_contiguous(memory_format=layout)
    assert_same_both_ways(
        ours.relu_(), torchvision.ops.roi_align(x, boxes, 7, 0.25, ratio, aligned).relu(), x
    )
    with pytest.raises(wf.ArgumentError, match=r"boxes requires a gradient.*detach"):
        wf.roi_align(x, [y.requires_grad_() for y in boxes], 7)


def test_a_pyramid_is_torchvisions(device):
    levels, boxes = (
        [leaf(2, 8, 128 >> k, 128 >> k, device=device) for k in range(4)],
        [boxes_in(512, 40, device)] * 2,
    )
    theirs = torchvision.ops.MultiScaleRoIAlign([*"0123"], 7, 2)(
        dict(zip("0123", levels, strict=True)), boxes, [(512, 512)]
    )
    assert_same_both_ways(wf.pyramid_roi_align(levels, boxes, 7, 0.25, 2), theirs, levels)


@pytest.mark.parametrize(("channels", "queries"), [(32, 20_000), (71, 9), (1025, 2)])
def test_attention_is_grid_samples(device, channels, queries):
    args = attention_inputs(device, channels, queries)
    assert_same_both_ways(wf.deformable_attention(*args), by_grid_sample(*args), [args[0], *args[3:]])


def test_iou_is_torchvisions(device):
    a, b = (boxes_in(3, 30, device).requires_grad_() for _ in range(2))
    assert_same_both_ways(wf.box_iou(a, b), torchvision.ops.box_iou(a, b), [a, b])
    assert_same_both_ways(wf.box_iou(a, a, paired=True), torchvision.ops.box_iou(a, a).diag(), [a])


def test_pasted_masks_are_torchvisions(device):
    masks, boxes = (
        torch.rand(30, 1, 28, 28, device=device),
        boxes_in(90, 30, device, torch.float32).clamp(0, 99),
    )
    assert_close(
        wf.paste_masks(masks, boxes, (120, 100)),
        detection.roi_heads.paste_masks_in_image(masks, boxes, (120, 100)),
    )


@pytest.mark.parametrize("name", ["roi_align", "deformable_attention"])
def test_the_same_bits_on_every_run(device, name):
    torch.use_deterministic_algorithms(True)
    args = (leaf(2, 8, 9, 9, device=device), numbered(boxes_in(9, 3000, device)), 7)
    args = [
        x.float() if getattr(x, "dtype", 0) == torch.float64 else x
        for x in (args if name == "roi_align" else attention_inputs(device, 32, 20_000))
    ]
    found = getattr(wf, name)(*args)
    first, *others = (torch.autograd.grad(found, args[0], found, retain_graph=True)[0] for _ in range(4))
    assert all(torch.equal(first, x) for x in others)
    torch.use_deterministic_algorithms(False)
    assert_close(first, torch.autograd.grad(found, args[0], found)[0], rtol=1e-3, atol=1e-2)


def test_a_second_derivative_is_refused(device):
    x, *rest = calls(device)["roi_align"]
    (gradient,) = torch.autograd.grad(wf.roi_align(x, *rest).square().sum(), x, create_graph=True)
    with pytest.raises(wf.ArgumentError, match="no second derivative"):
        (gradient.sum() + x.sum()).backward()


def losses_of(model, loss):
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.01), []
    for step in range(3):
        torch.manual_seed(step)
        optimiser.zero_grad()
        losses.append(loss())
        losses[-1].sum().backward()
        optimiser.step()
    assert not torch.allclose(losses[0], losses[-1])
    return torch.stack(losses)


class Pooler(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, features, boxes, image_shapes):
        return wf.pyramid_roi_align([features[k] for k in "0123"], boxes, self.size, 0.25, 2)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mask_r_cnn_trains_alike(device, compiled, monkeypatch):
    body = torchvision.models.resnet18(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    backbone = detection.backbone_utils.BackboneWithFPN(
        body, {f"layer{k + 1}": str(k) for k in range(4)}, [64, 128, 256, 512], 16
    )
    theirs = detection.MaskRCNN(
        backbone, 3, 128, 128, rpn_post_nms_top_n_train=20, box_batch_size_per_image=16
    )
    theirs, images = (
        theirs.double().to(device),
        [*torch.rand(2, 3, 128, 128, dtype=torch.float64, device=device)],
    )
    boxes = torch.tensor([[4.0, 6, 124, 120], [30, 40, 70, 66]], dtype=torch.float64, device=device)
    target = {
        "boxes": boxes,
        "labels": torch.tensor([1, 2], device=device),
        "masks": (images[0][:2] > 0.3).byte(),
    }
    ours, wrap = (
        copy.deepcopy(theirs),
        (lambda x: torch.compile(x, fullgraph=True)) if compiled else (lambda x: x),
    )
    ours.roi_heads.box_roi_pool, ours.roi_heads.mask_roi_pool = wrap(Pooler(7)), wrap(Pooler(14))
    expected = losses_of(theirs, lambda: torch.stack([*theirs(images, [target] * 2).values()]))
    monkeypatch.setattr(detection.roi_heads, "roi_align", wf.roi_align)
    monkeypatch.setattr(torchvision.ops.boxes, "batched_nms", wf.batched_nms)
    assert_close(
        losses_of(ours, lambda: torch.stack([*ours(images, [target] * 2).values()])),
        expected,
        rtol=1e-6,
        atol=1e-6,
    )


class EncoderLayer(nn.Module):
    """Of Deformable DETR, with four heads, two levels and four points."""

    def __init__(self, attend):
        super().__init__()
        self.attend, self.norms = attend, nn.ModuleList([nn.LayerNorm(32), nn.LayerNorm(32)])
        self.value, self.offsets, self.weights, self.output = (nn.Linear(32, n) for n in (32, 64, 32, 32))
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))

    def forward(self, x, places, shapes, starts):
        locations = (
            places[:, None, None, None] + self.offsets(x).unflatten(2, (4, 2, 4, 2)) / shapes.flip(1)[:, None]
        )
        weights = self.weights(x).unflatten(2, (4, 8)).softmax(-1).unflatten(3, (2, 4))
        x = self.norms[0](
            x
            + self.output(self.attend(self.value(x).unflatten(2, (4, 8)), shapes, starts, locations, weights))
        )
        return self.norms[1](x + self.mlp(x))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_deformable_detr_layer_trains_alike(device, compiled):
    theirs, ours = (EncoderLayer(x).double().to(device) for x in (by_grid_sample, wf.deformable_attention))
    ours.load_state_dict(theirs.state_dict())
    x, target = torch.randn(2, 2, 26, 32, dtype=torch.float64, device=device)
    args = x, torch.rand(26, 2, dtype=torch.float64, device=device), *attention_inputs(device)[1:3]
    call = torch.compile(ours, fullgraph=True) if compiled else ours
    found = losses_of(ours, lambda: (call(*args) - target).square().mean() * 30)
    assert_close(found, losses_of(theirs, lambda: (theirs(*args) - target).square().mean() * 30))
