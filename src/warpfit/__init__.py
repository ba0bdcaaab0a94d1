"""Write a GPU kernel in Python; it fits the chip it runs on."""

import time as _time

import lazy_loader

from warpfit.forking import importing as _importing

_IMPORTED_AT = _time.time()
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _importing():
        value = globals()[name] = _import(name)
    return value
