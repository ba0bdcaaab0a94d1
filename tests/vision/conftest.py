import pytest

from warpfit.vision import nms


@pytest.fixture
def always_in_cells(monkeypatch):
    """Short lists take the way of long ones, where the checker and the reference can keep up."""
    for operator in (nms.nms, nms.batched_nms, nms.nms_padded):
        monkeypatch.setattr(operator, "replays", {})
    monkeypatch.setattr(nms, "SIZE_CLASSES", nms.SIZE_CLASSES[-1:])
