"""A first kernel: say what happens to each element, and warpfit plans the launch."""

import numpy as np

import warpfit as wf


@wf.kernel
def saxpy(a: float, x: wf.Array, y: wf.Array) -> None:
    for i in wf.grid(len(x)):  # shared out among all the threads
        y[i] = a * x[i] + y[i]


x, y = np.arange(5, dtype=np.float32), np.ones(5, np.float32)
saxpy(2.0, x, y)  # it runs where the arrays are: pass CUDA tensors, and it runs on their GPU
print(y)
print(saxpy.compile(2.0, x, y, target="cpu").source)
