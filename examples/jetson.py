"""The launch that works on every desktop and dies on a Jetson Nano, and its two cures.

It needs no GPU, only the cu12 extra.
"""

import warnings

import numpy as np

import warpfit as wf


@wf.kernel
def hungry(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(len(out)):
        values = [x[i + k] for k in range(24)]  # each lives in a register
        for _ in range(len(x) // 1024):
            values = [values[k] * values[k - 1] + 1 for k in range(24)]
        out[i] = sum(values)


x, out = np.ones(4096, np.float32), np.empty(2048, np.float32)
planned = hungry.compile(x, out, target="Jetson Nano")

# The same registers in hand-written CUDA, which has no launch bounds, with the usual 1,024 threads.
by_hand = wf.Resources(registers=planned.resources.registers)
for chip in ("A100", "Jetson Nano"):
    try:
        print(chip, "launches", wf.launch_config(len(out), chip, by_hand, block=1024).block)
    except wf.FitError as error:
        print(chip, "fails:", error)

print("\nLeft to the planner, the block is smaller:", planned.explain(), sep="\n")

with warnings.catch_warnings():
    warnings.simplefilter("ignore", wf.FitWarning)  # which would say that it spills
    insisted = hungry.compile(x, out, target="Jetson Nano", block=1024)
print("\nIf the author insists, the registers are fewer:", insisted.explain(), sep="\n")
