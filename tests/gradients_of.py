"""Holds a kernel's adjoint against finite differences of the kernel itself."""

import numpy as np
from numpy.testing import assert_allclose


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def check_adjoint(kernel, *args, launch=None, adjoint=None, step=1e-6, tolerance=2e-6):
    """Every float64 array gets a gradient, of a loss that weighs what each holds afterwards."""
    rng, names = np.random.default_rng(0), list(kernel.signature.parameters)
    adjoint = adjoint or kernel.adjoint
    forward, backward = (kernel, adjoint) if launch is None else (kernel[launch], adjoint[launch])
    weights = {k: rng.normal(size=x.shape) for k, x in enumerate(args) if is_real(x)}

    def copies():
        return [x.copy("K") if isinstance(x, np.ndarray) else x for x in args]

    def loss(k, change):
        moved = copies()
        moved[k] += change
        forward(*moved)
        return sum((moved[j] * weight).sum() for j, weight in weights.items())

    gradients, given = {k: np.zeros_like(args[k]) + x for k, x in weights.items()}, copies()
    backward(*given, **{f"grad_{names[k]}": x for k, x in gradients.items()})
    assert all(np.array_equal(x, y) for x, y in zip(given, args, strict=True) if is_real(x))
    for k, gradient in gradients.items():
        for direction in rng.normal(size=(3, *gradient.shape)):
            slope = (loss(k, step * direction) - loss(k, -step * direction)) / (2 * step)
            assert_allclose((gradient * direction).sum(), slope, tolerance, tolerance, err_msg=names[k])
