"""Deformable attention's forward pass. A thread takes a vector of channels, of one head of one query."""

import warpfit as wf
from warpfit.vision.device.images import real_type, zeros
from warpfit.vision.device.points import Points, cells_round, points_of


@wf.program
def attend(
    value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: wf.Array, weights: wf.Array, queries: int,
    groups: int, group: wf.Const[int], in_vectors: wf.Const[bool], out: wf.Array,
) -> None:  # fmt: skip
    """A level has `groups` of `group` points, whose numbers are loaded at once."""
    counts = len(value), queries, value.shape[2], len(starts), groups * group
    lanes = 1 if not in_vectors else 8 if wf.this_chip.is_cpu else 16 // value.dtype.itemsize
    _attend(value, points_of(value, shapes, starts, locations, weights, counts), group, lanes, out)


@wf.kernel(checked=False, fma=True)
def _attend(
    value: wf.Array, points: Points, group: wf.Const[int], lanes: wf.Const[int], out: wf.Array
) -> None:
    (images, queries, heads, levels, each), vectors = points.counts, value.shape[3] // lanes
    real = real_type(value.dtype, points.locations.dtype)
    for image, head, number, vector in wf.grid(images, heads, queries, vectors):
        query = points.in_patches(number)
        cells, total, nothing = value[image, :, head], zeros(real, lanes), zeros(value.dtype, lanes)
        for k in range(levels):
            level = points.level(k)
            for j in range(each // group):
                place = points.first_of(image, query, head) + k * each + j * group
                xys = real(wf.load(points.locations, 2 * place, lanes=2 * group))
                weights = real(wf.load(points.weights, place, lanes=group))
                for n in wf.unroll(range(group)):
                    spot = level.spot(xys[2 * n], xys[2 * n + 1])
                    shares = spot.shares(weights if group == 1 else weights[n])
                    for cell, inside, share in zip(
                        cells_round(spot.first, spot.width), spot.inside, shares, strict=True
                    ):
                        total += share * real(
                            wf.load(cells, (cell, vector * lanes), lanes=lanes) if inside else nothing
                        )
        wf.store(out, (image, query, (head * vectors + vector) * lanes), total)
