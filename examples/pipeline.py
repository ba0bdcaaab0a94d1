"""From a YOLO head to detections in the original images, as one native call that can be exported.

`python examples/pipeline.py [FOLDER]` runs it on a random head, and writes it to that folder as C.
"""

import sys

import numpy as np

import warpfit as wf

MAX_DETECTIONS = 100


@wf.kernel
def decode(head: wf.Array, anchors: wf.Array, boxes: wf.Array) -> None:
    """The first four channels are distances from an anchor's centre to the box's sides, in its stride."""
    for image, k in wf.grid(len(head), len(anchors)):
        x, y, stride = anchors[k]
        left, top, right, bottom = (head[image, side, k] * stride for side in range(4))
        wf.store(boxes, (image, k, 0), wf.vector(x - left, y - top, x + right, y + bottom))


@wf.kernel
def rescale(found: tuple, letterboxes: wf.Array, rows: wf.Array) -> None:
    """Undoes each image's padding and scale. A row is x1, y1, x2, y2, score and class, or zeros."""
    for image, k in wf.grid(*found.scores.shape):
        pad_x, pad_y, scale = letterboxes[image]
        x1, y1, x2, y2 = found.boxes[image, k]
        corners = (x1 - pad_x) / scale, (y1 - pad_y) / scale, (x2 - pad_x) / scale, (y2 - pad_y) / scale
        for column, value in enumerate((*corners, found.scores[image, k], found.classes[image, k])):
            rows[image, k, column] = value if k < found.count[image] else 0


@wf.program
def detect(head: wf.Array, anchors: wf.Array, letterboxes: wf.Array, rows: wf.Array) -> None:
    """`head` is (images, 4 + classes, anchors), and its scores are logits."""
    boxes = wf.scratch(head.dtype, (len(head), len(anchors), 4))
    decode(head, anchors, boxes)
    scores = wf.moveaxis(head[:, 4:], 1, 2)  # a view: the scores are read where they lie
    found = wf.multiclass_nms(
        boxes, scores, score_threshold=0.25, iou_threshold=0.5, max_detections=rows.shape[1], sigmoid=True
    )
    rescale(found, letterboxes, rows)


def random_arguments(images: int = 2, seed: int = 0) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    grids = [(np.mgrid[:n, :n].reshape(2, -1).T[:, ::-1] + 0.5, 640 // n) for n in (80, 40, 20)]
    anchors = np.vstack([np.c_[centres * stride, np.full(len(centres), stride)] for centres, stride in grids])
    head = np.hstack([rng.uniform(1, 6, (images, 4, 8400)), rng.normal(-5, 1.1, (images, 80, 8400))])
    letterboxes = np.c_[np.zeros(images), rng.integers(0, 140, images), rng.uniform(0.3, 1, images)]
    return [
        np.ascontiguousarray(x, np.float32)
        for x in (head, anchors, letterboxes, np.zeros((images, MAX_DETECTIONS, 6)))
    ]


def export(folder: str, target: str = "cpu") -> list:
    shapes = {
        "head": ("images", "channels", "n"),
        "anchors": ("n", 3),
        "letterboxes": ("images", 3),
        "rows": ("images", "max_detections", 6),
    }
    return detect.compile(*random_arguments(), target=target).export(folder, shapes=shapes)


if __name__ == "__main__":
    *given, rows = random_arguments()
    detect(*given, rows)
    print(f"{np.count_nonzero(rows[..., 4])} detections; the best is {rows[0, 0].round(2).tolist()}")
    if len(sys.argv) > 1:
        print(*export(sys.argv[1]), sep="\n")
