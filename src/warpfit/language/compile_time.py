"""Letting Python compute, while compiling, with the values that are known then."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpfit.errors import CompileError
from warpfit.language.captures import Captures


def compute(captures: Captures, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Lets Python compute, and reports its failure as the kernel's."""
    try:
        return function(*args, **kwargs)
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"at compile time, Python raised {type(error).__name__}: {error}") from error
