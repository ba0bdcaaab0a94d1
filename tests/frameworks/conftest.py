import gc
from contextlib import contextmanager

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def capture():
    """As the manual advises, since earlier tests leave old graphs and JAX's threads in this process."""
    torch = pytest.importorskip("torch")

    @contextmanager
    def capturing():
        gc.collect()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            yield graph

    return capturing
