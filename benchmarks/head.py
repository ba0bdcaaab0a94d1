"""wf.multiclass_nms beside the usual PyTorch loop over images, on a real detector's head."""

from functools import partial

import torch
import torchvision
from harness import argument_parser, greedy_detections, load_list, median_wall_us, print_header, print_row

import warpfit as wf

DETECTIONS = 300
THRESHOLDS = ((0.25, 0.45), (0.001, 0.7))  # for scores and for IoUs: as in deployment, and in evaluation
COLUMNS = [
    "Batch",
    "Score threshold",
    "PyTorch loop µs",
    "warpfit µs",
    "Speed-up",
    "With `out=`",
    "YOLO layout",
]


def pytorch_loop(
    boxes: torch.Tensor, scores: torch.Tensor, score_threshold: float, iou_threshold: float
) -> list:
    results = []
    for image_boxes, image_scores in zip(boxes, scores, strict=True):
        anchors, classes = (image_scores > score_threshold).nonzero(as_tuple=True)
        chosen, confidences = image_boxes[anchors], image_scores[anchors, classes]
        keep = torchvision.ops.batched_nms(chosen, confidences, classes, iou_threshold)[:DETECTIONS]
        results.append((chosen[keep], confidences[keep], classes[keep], anchors[keep]))
    return results


def compare(batch: int, score_threshold: float, iou_threshold: float, device: str) -> None:
    data, images = load_list("head_batch4"), [k % 4 for k in range(batch)]
    options = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
    expected = greedy_detections(data["boxes"], data["scores"], **options)
    boxes, scores = (torch.from_numpy(data[name][images]).to(device).float() for name in ("boxes", "scores"))
    yolo = torch.cat([boxes, scores], -1).mT.contiguous()
    plain = partial(wf.multiclass_nms, boxes, scores, **options)
    ours = (
        plain,
        partial(plain, out=plain()),
        partial(wf.multiclass_nms, yolo[:, :4].mT, yolo[:, 4:].mT, **options),
    )
    for call in ours:
        for name, found in call()._asdict().items():
            assert (found.cpu().numpy() == expected[name][images]).all(), f"{name} is wrong"
    for found, best in zip(pytorch_loop(boxes, scores, **options), expected["scores"][images], strict=True):
        # Only the scores: its order of ties is its own.
        assert found[1].tolist() == best[best > 0].tolist(), "the loop does other work"
    their_us = median_wall_us(partial(pytorch_loop, boxes, scores, **options), device)
    our_us, *others = (median_wall_us(call, device) for call in ours)
    cells = f"{their_us:,.0f}", f"{our_us:,.0f}", f"{their_us / our_us:.1f}", *(f"{us:,.0f}" for us in others)
    print_row(str(batch), str(score_threshold), *cells)


if __name__ == "__main__":
    device = argument_parser(__doc__).parse_args().device
    title = (
        "Median wall time of one call, from 6,000 anchors of 80 float32 scores to 300 detections an image."
    )
    print_header(title, device, [f"torchvision {torchvision.__version__}"], COLUMNS)
    for thresholds in THRESHOLDS:
        for batch in (1, 32) if device == "cuda" else (4,):
            compare(batch, *thresholds, device)
