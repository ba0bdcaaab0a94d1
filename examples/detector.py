"""A detector's post-processing in one call: from a YOLO-style head to each image's detections."""

import numpy as np

import warpfit as wf

CLASSES = ("cat", "dog")

# (images, 4 + classes, anchors), as the network gives it. Boxes are a centre and a size.
head = np.array(
    [[[50, 52, 200, 51], [50, 50, 200, 49], [40, 40, 80, 40], [40, 40, 80, 40],
      [0.9, 0.8, 0.1, 0.2], [0.1, 0.0, 0.7, 0.6]]],
    np.float32,
)  # fmt: skip

by_anchor = head.swapaxes(1, 2)  # a view, which is read in place
found = wf.multiclass_nms(
    by_anchor[..., :4], by_anchor[..., 4:], score_threshold=0.25, iou_threshold=0.5, box_format="cxcywh"
)

for image, count in enumerate(found.count):  # the shapes are fixed, so on a GPU nothing waits until here
    for k in range(count):
        print(CLASSES[found.classes[image, k]], f"{found.scores[image, k]:.1f}", found.boxes[image, k])
