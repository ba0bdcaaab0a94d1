"""The targets that this machine has."""

import pytest

from warpfit.plan import gpu_count

# sm_53 guarantees least and sm_90 most. CUDA 13 no longer compiles for the first, but can stand in for it.
if gpu_count():
    TARGETS = ["cpu", "sim", "cuda", "cuda-as-sm_53", "opencl"]
else:
    TARGETS = ["cpu", "sim-as-sm_53", "sim-as-sm_90", "opencl"]
    TARGETS += [pytest.param(name, marks=pytest.mark.slow) for name in ("cpu-as-sm_90", "sim-as-gfx942")]
