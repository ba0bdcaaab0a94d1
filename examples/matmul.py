"""relu(a @ b + bias) on tensor cores, with the next tiles on their way while one is multiplied."""

import numpy as np

import warpfit as wf

ROWS, COLUMNS = 128, 128  # of the result, for a block
WARP = 64, 64  # and for each of its warps


@wf.kernel
def multiply_tiles(a: wf.Array, b: wf.Array, bias: wf.Array, out: wf.Array) -> None:
    step = 32 // a.dtype.itemsize
    stages, depth = (3, 4 * step) if wf.this_chip.shared_per_block_optin > 100_000 else (2, 2 * step)
    a_tiles, b_tiles = wf.shared_tiles(a, stages, (ROWS, depth)), wf.shared_tiles(b, stages, (depth, COLUMNS))
    row, column = wf.block_idx.x * ROWS, wf.block_idx.y * COLUMNS
    top, left = wf.warp_idx % (ROWS // WARP[0]) * WARP[0], wf.warp_idx // (ROWS // WARP[0]) * WARP[1]
    total = wf.matrix.zeros(wf.float32, WARP)

    def fetch(tile: wf.Int, stage: int) -> None:
        if tile * depth < len(b):
            wf.block_copy_async(a_tiles[stage], a, (row, tile * depth))
            wf.block_copy_async(b_tiles[stage], b, (tile * depth, column))
        wf.wait_for_copies(pending=stages - 2)

    for stage in range(stages - 1):
        fetch(stage, stage)
    for first in range(0, wf.ceil_div(len(b), depth), stages):
        for stage in wf.unroll(range(stages)):  # so that the places in shared memory are constants
            wf.barrier()
            if (first + stage) * depth < len(b):
                for k in range(0, depth, step):
                    mine = wf.matrix.load_left(a_tiles[stage], (top, k), (WARP[0], step))
                    theirs = wf.matrix.load_right(b_tiles[stage], (k, left), (step, WARP[1]))
                    wf.matrix.multiply_add(mine, theirs, total)
            fetch(first + stage + stages - 1, (stage - 1) % stages)

    wf.matrix.apply(total, lambda x, _, j: wf.relu(x + bias[min(column + left + j, len(bias) - 1)]))
    wf.matrix.store(out, (row + top, column + left), total)


@wf.program
def matmul(a: wf.Array, b: wf.Array, bias: wf.Array, out: wf.Array) -> None:
    if a.shape[1] != len(b) or out.shape != (len(a), b.shape[1]) or len(bias) != b.shape[1]:
        raise ValueError("matmul takes a of M x K, b of K x N, bias of N and out of M x N")
    blocks = wf.ceil_div(len(a), ROWS), wf.ceil_div(len(bias), COLUMNS)
    multiply_tiles[blocks, ROWS * COLUMNS // (WARP[0] * WARP[1]) * wf.warp_size](a, b, bias, out)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(150, 70), (70, 200), 200])
    matmul(a, b, bias, out := np.empty((150, 200), np.float16))
    print(np.array_equal(out, np.maximum(a @ b + bias, 0)))
