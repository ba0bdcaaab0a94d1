import gc

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def no_garbage():
    """CUDA abandons a capture during which the collector frees what an earlier test left."""
    gc.collect()
