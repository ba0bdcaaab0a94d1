"""Sending kernels, programs and fused functions to another process, which compiles them again."""

from __future__ import annotations

import io
import pickle
import sys
from abc import abstractmethod
from functools import lru_cache, reduce
from types import CodeType
from typing import Any

import warpfit
from warpfit.language import texts

Recipe = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments that make an object, and attributes to set


class Picklable:
    """By name if the other process can import it. Otherwise by value, with the source of all that it uses."""

    __qualname__: str

    @abstractmethod
    def _recipe(self) -> Recipe: ...

    def _is_importable(self) -> bool:
        import cloudpickle

        by_value = "__main__", *cloudpickle.list_registry_pickle_by_value()
        is_local = any(f"{self.__module__}.".startswith(f"{name}.") for name in by_value)
        module: Any = None if is_local else sys.modules.get(self.__module__)
        parts = vars(self).get("__qualname__", "<anonymous>").split(".")
        return reduce(lambda owner, name: getattr(owner, name, None), parts, module) is self

    def __reduce__(self) -> Any:
        return self.__qualname__ if self._is_importable() else (_loaded, (_dumped(self),))


def _dumped(value: Picklable) -> bytes:
    import cloudpickle

    public = {id(x): name for name, x in vars(warpfit).items() if name in vars(warpfit)["__all__"]}

    def reducer_override(self: Any, part: Any) -> Any:
        if id(part) in public:
            return getattr, (warpfit, public[id(part)])
        if isinstance(part, Picklable) and not part._is_importable():
            return (
                object.__new__,
                (vars(part).get("_base", type(part)),),
                part._recipe(),
                None,
                None,
                _initialise,
            )
        if isinstance(part, CodeType) and (text := texts.text_of(part)):
            return *self.dispatch_table[CodeType](part), text.lines, None, None, texts.receive
        return cloudpickle.Pickler.reducer_override(self, part)

    file = io.BytesIO()
    type("Pickler", (cloudpickle.Pickler,), {"reducer_override": reducer_override})(file).dump(value)
    return file.getvalue()


@lru_cache(maxsize=256)
def _loaded(payload: bytes) -> Any:
    """A worker gets the same bytes with each task, and should compile them once."""
    return pickle.loads(payload)


def _initialise(fresh: Any, recipe: Recipe) -> None:
    fresh.__init__(*recipe[0])
    vars(fresh).update(recipe[1])
