import pytest

import warpfit as wf
from warpfit.compat import patching


def test_a_wrong_or_missing_library_is_named(monkeypatch):
    with pytest.raises(wf.ArgumentError, match=r"no patch for 'torchvison'\. Did you mean 'torchvision'"):
        wf.patch("torchvison")
    monkeypatch.setattr(patching, "find_spec", lambda name: None)
    with pytest.raises(wf.ArgumentError, match="sahi is not installed"):
        wf.patch("sahi")
    assert repr(wf.patch()) == "replaced nothing"
