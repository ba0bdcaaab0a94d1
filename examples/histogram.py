"""Shared memory: each block counts into its own bins, and adds them to the result once."""

import numpy as np

import warpfit as wf

BINS = 256


@wf.kernel(block=256)
def histogram(pixels: wf.Array, counts: wf.Array) -> None:
    bins = wf.shared(wf.int32, BINS)
    for k in range(wf.thread_idx.x, BINS, wf.block_dim.x):
        bins[k] = 0
    wf.barrier()
    for i in wf.grid(len(pixels)):
        wf.atomic_add(bins, pixels[i], 1)
    wf.barrier()
    for k in range(wf.thread_idx.x, BINS, wf.block_dim.x):
        wf.atomic_add(counts, k, bins[k])


pixels, counts = np.random.default_rng(0).integers(0, BINS, 10_000, np.uint8), np.zeros(BINS, np.int32)
histogram(pixels, counts)
print(counts[:8])
