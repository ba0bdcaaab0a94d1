import pytest

import warpfit as wf
from warpfit.vision import soft
from warpfit.vision.device import sizes


@pytest.fixture
def always_in_cells(monkeypatch):
    """Short lists take the way of long ones, where the checker and the reference can keep up."""
    for operator in [getattr(wf, name) for name in wf.__all__]:
        if isinstance(operator, wf.Operator):
            monkeypatch.setattr(operator, "replays", {})
    monkeypatch.setattr(sizes, "SIZE_CLASSES", sizes.SIZE_CLASSES[2:])
    monkeypatch.setattr(soft, "MOST_FOR_A_BLOCK", 0)
