"""Rotated, 3-D and sliced lists, and plain references for every shape. They share no code with warpfit."""

from fractions import Fraction
from pathlib import Path

import numpy as np

OWN = Path(__file__).parent / "data" / "oriented"
SHARED = Path(__file__).parents[2] / "shared" / "oriented"  # obb_* and bev_* may not be redistributed

ORIENTED = tuple(
    f"{name}_a"
    for name in "faces_500 obb_500 bev_500 faces_5k obb_5k bev_4k faces_30k obb_30k bev_30k".split()  # noqa: SIM905
)
FLAT = ("xyxy", "xywh", "cxcywh", "cxcywha", "quad")


def load_oriented(name):
    """None where the list is absent."""
    for path in (OWN / f"{name}.npz", SHARED / f"{name}.npz"):
        if path.exists():
            with np.load(path) as archive:
                return dict(archive)
    return None


def options_for(boxes):
    """Those that give a list's `keep`."""
    return {"box_format": "cxcywha"} if boxes.shape[1] == 5 else {"box_format": "xyzwlha", "measure": "bev"}


def spelled(cuboids, box_format, rng):
    """Rows of x, y, z, w, l, h, angle as another format. A quadrilateral's corners are moved and shuffled."""
    centre, sides = cuboids[:, :2], cuboids[:, 3:5]
    if box_format == "quad":
        corners = corners_of(cuboids, "xyzwlha")
        corners += (corners - np.roll(corners, 1, 1)) * rng.uniform(-0.4, 0.4, (len(cuboids), 4, 1))
        corners[::7, 0] = corners[::7, 1:].mean(1)  # a dent
        order = np.argsort(rng.random((len(cuboids), 4, 1)), 1)
        return np.take_along_axis(corners, order, 1).reshape(-1, 8)
    return {
        "xyxy": np.c_[centre - sides / 2, centre + sides / 2],
        "xywh": np.c_[centre - sides / 2, sides],
        "cxcywh": np.c_[centre, sides],
        "cxcywha": cuboids[:, [0, 1, 3, 4, 6]],
        "xyzwlha": cuboids,
    }[box_format]


def clusters(n, box_format, rng, sizes=1.0, thinness=1.0, offset=0.0, dtype=np.float32):
    """As a detector gives them: a few boxes for each object. `sizes` and `thinness` are spreads, in bits."""
    objects = max(n // 5, 1)
    sides = 20 * 2 ** (rng.uniform(-sizes, sizes, (objects, 1)) - rng.uniform(0, thinness, (objects, 3)))
    places = rng.uniform(0, 25 * objects**0.5, (objects, 3)) * [1, 1, 0.03] + [offset, -offset, 0]
    cuboids = np.c_[places, sides, rng.uniform(-7, 7, objects)][rng.integers(0, objects, n)]
    least = cuboids[:, 3:5].min(1, keepdims=True)
    cuboids[:, :3] += rng.normal(0, 0.3, (n, 3)) * least
    cuboids[:, 6] += rng.normal(0, 0.3, n) * least[:, 0] / cuboids[:, 3:5].max(1)
    cuboids[:, 3:6] *= 2 ** rng.normal(0, 0.3, (n, 3))
    return spelled(cuboids, box_format, rng).astype(dtype)


def corners_of(boxes, box_format):
    """(N, 4, 2) in float64, from x towards y. Those of a quadrilateral are its hull's."""
    if box_format == "quad":
        return np.array([_hull(x) for x in boxes.astype(np.float64).reshape(-1, 4, 2)]).reshape(-1, 4, 2)
    if box_format in ("cxcywha", "xyzwlha"):
        x, y, w, h, angle = (boxes if boxes.shape[1] == 5 else boxes[:, [0, 1, 3, 4, 6]]).astype(np.float64).T
        along, aside = np.outer(w, [-0.5, 0.5, 0.5, -0.5]), np.outer(h, [-0.5, -0.5, 0.5, 0.5])
        turned = (along + 1j * aside) * np.exp(1j * angle)[:, None]
        return np.stack([x[:, None] + turned.real, y[:, None] + turned.imag], -1)
    first, second = boxes[:, :2], boxes[:, 2:]  # converted in their own dtype, as the contract says
    ends = {"xyxy": (first, second), "xywh": (first, first + second)}
    ends = np.hstack(ends.get(box_format, (first - second / 2, first + second / 2)))
    return ends.astype(np.float64)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def _cross(o, a, b):
    return (a[0] - o[0]) * (b[1] - o[1]) - (a[1] - o[1]) * (b[0] - o[0])


def _hull(points):
    """By Andrew's monotone chain, with the last corner repeated to make four."""
    points, hull = sorted(tuple(map(Fraction, x)) for x in points), []
    for side in (points, points[::-1]):
        chain = []
        for point in side:
            while len(chain) > 1 and _cross(chain[-2], chain[-1], point) <= 0:
                chain.pop()
            chain.append(point)
        hull += chain[:-1]
    return np.array((hull + hull[-1:] * 4)[:4], np.float64)


def _area(polygon):
    return sum(_cross((0, 0), a, b) for a, b in zip(polygon, polygon[1:] + polygon[:1], strict=True)) / 2


def rational_iou(one, other):
    """Of two convex polygons, with no rounding."""
    one, other = ([tuple(map(Fraction, x)) for x in polygon] for polygon in (one, other))
    left = one
    for start, stop in zip(other, other[1:] + other[:1], strict=True):
        edges, left = zip(left, left[1:] + left[:1], strict=True), []
        for a, b in edges:
            here, there = _cross(start, stop, a), _cross(start, stop, b)
            left += [a] * (here >= 0)
            if here * there < 0:
                left.append(tuple(p + (q - p) * here / (here - there) for p, q in zip(a, b, strict=True)))
    return float(_area(left) / (_area(one) + _area(other) - _area(left))) if _area(left) else 0.0


def _areas(z):
    return (z.conj() * np.roll(z, -1, -1)).imag.sum(-1) / 2


@np.errstate(all="ignore")
def _overlaps(one, others):
    """Polygons as complex corners. A corner that is cut off moves onto the cutting line."""
    z, others = np.broadcast_to(one - one[0], others.shape), others - one[0]
    for k in range(4):
        start, edge = others[:, k, None], others[:, (k + 1) % 4, None] - others[:, k, None]
        depth = (edge.conj() * (z - start)).imag
        moved = np.where(depth < 0, z - 1j * depth / edge.conj(), z)
        ahead = np.roll(depth, -1, -1)
        crossing = np.where(depth * ahead < 0, z + (np.roll(z, -1, -1) - z) * depth / (depth - ahead), moved)
        z = np.stack([moved, crossing], -1).reshape(len(others), -1)
    return _areas(z)


def _gaussians(corners):
    """The mean and the covariance of each polygon, from those of two triangles."""
    triangles = (corners - corners[:, :1])[:, [[0, 1, 2], [0, 2, 3]]]
    weights = _areas(triangles @ [1, 1j])
    weights /= weights.sum(1, keepdims=True)
    sums = triangles.sum(2)
    squares = (np.einsum("ntki,ntkj->ntij", triangles, triangles) + sums[..., None] * sums[..., None, :]) / 12
    mean = np.einsum("nt,nti->ni", weights, sums / 3)
    return mean + corners[:, 0], np.einsum("nt,ntij->nij", weights, squares) - mean[..., None] * mean[:, None]


def measures(boxes, box_format, measure):
    """Of every pair of proper boxes, in float64."""
    corners = corners_of(boxes, box_format)
    if measure == "probiou":
        means, spreads = _gaussians(corners)
        both, step, sizes = (spreads[:, None] + spreads) / 2, means[:, None] - means, np.linalg.det(spreads)
        distance = np.einsum("abi,abij,abj->ab", step, np.linalg.inv(both), step) / 8
        distance += np.log(np.linalg.det(both) / np.sqrt(np.outer(sizes, sizes))) / 2
        return 1 - np.sqrt(np.maximum(-np.expm1(-distance), 0))
    z = corners @ [1, 1j]
    overlaps, sizes = np.array([_overlaps(one, z) for one in z]), _areas(z - z[:, :1])
    edges = np.roll(z, -1, 1) - z
    depths = (edges.conj()[:, None, :, None] * (z[:, None] - z[:, None, :, None])).imag
    is_outside = ((depths <= 0).all(3) & (edges != 0)[:, None]).any(2)
    overlaps[is_outside | is_outside.T] = 0  # where clipping leaves only noise
    if box_format == "xyzwlha" and measure != "bev":
        centre, height = boxes[:, [2, 5]].astype(np.float64).T
        shared = np.minimum.outer(*[centre + height / 2] * 2) - np.maximum.outer(*[centre - height / 2] * 2)
        overlaps, sizes = overlaps * np.maximum(shared, 0), sizes * height
    return overlaps / (
        np.minimum.outer(sizes, sizes) if measure == "ios" else np.add.outer(sizes, sizes) - overlaps
    )


def greedy_groups(suppresses, scores, classes=None):
    """The kept indices and each box's owner, where `suppresses[better, worse]` is given for every pair."""
    keep, owners = [], np.arange(len(scores))
    for i in np.argsort(-scores, kind="stable"):
        matches = (k for k in keep if suppresses[k, i] and (classes is None or classes[k] == classes[i]))
        owners[i] = next(matches, i)
        keep += [i] * int(owners[i] == i)
    return np.array(keep, np.int64), owners


def decayed(factors, scores, floor):
    """Soft NMS, where `factors[picked, other]` is given for every pair."""
    current, left, picked = scores.copy(), np.arange(len(scores)), []
    while len(left := left[current[left] > floor]):
        picked.append(left[current[left].argmax()])
        left = left[left != picked[-1]]
        current[left] *= factors[picked[-1], left]
    return np.array(picked, np.int64), current[picked]
