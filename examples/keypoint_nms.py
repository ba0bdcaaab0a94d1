"""NMS of poses, by COCO's object keypoint similarity (OKS). A row is an area, then each joint's x and y."""

import numpy as np

import warpfit as wf

SIGMAS = (0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2).tolist())


def same_pose(better: wf.Array, worse: wf.Array) -> bool:
    area, similarity = (better[0] + worse[0]) / 2, 0
    for k, sigma in enumerate(SIGMAS):
        across, down = better[2 * k + 1] - worse[2 * k + 1], better[2 * k + 2] - worse[2 * k + 2]
        similarity += wf.exp(-(across * across + down * down) / (8 * sigma**2 * area))
    return similarity / len(SIGMAS) > 0.9


joints = np.random.default_rng(0).uniform(0, 100, 34)
poses = np.array([[10_000, *(joints + shift)] for shift in (0, 1, 30)], np.float32)
print(wf.suppress(poses, np.array([0.8, 0.9, 0.7]), same_pose))
