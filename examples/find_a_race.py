"""The checker: a missing barrier, found with no GPU."""

import numpy as np

import warpfit as wf


@wf.kernel(block=128)
def reverse(x: wf.Array, is_careful: wf.Const[bool]) -> None:
    tile, t = wf.shared(x.dtype, 128), wf.thread_idx.x
    tile[t] = x[t]
    if is_careful:
        wf.barrier()
    x[t] = tile[127 - t]


with wf.target("sim"):
    try:
        reverse[1](np.arange(128), is_careful=False)
    except wf.CheckError as error:
        print(error)

    x = np.arange(128)
    reverse[1](x, is_careful=True)
    print("With the barrier:", x[:4])
