"""How the user says each kernel is launched: the --block and --shared options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from warpfit.checking.symbols import spellings
from warpfit.errors import ArgumentError, did_you_mean
from warpfit.plan import Dim3

_BLOCK = re.compile(r"[1-9]\d{0,8}(?:[x,][1-9]\d{0,8}){0,2}")
_BYTES = re.compile(r"\d{1,12}")


@dataclass(frozen=True)
class _Rule:
    kernel: str
    """Empty for a rule about every kernel. `*` matches anything."""
    value: str

    def names(self, symbol: str) -> bool:
        pattern = self.kernel.replace("[", "[[]")  # brackets are C++ here
        return any(fnmatchcase(name.replace(" ", ""), pattern) for name in spellings(symbol))


class Launches:
    def __init__(self, blocks: Sequence[str], shared: Sequence[str]) -> None:
        self._blocks = [_parse("--block", text, _BLOCK, "threads, as in 256, 16x16") for text in blocks]
        self._shared = [_parse("--shared", text, _BYTES, "bytes, as in 256") for text in shared]

    def block(self, symbol: str) -> Dim3 | None:
        if (value := _value_for(symbol, self._blocks)) is None:
            return None
        x, y, z, *_ = *map(int, re.split("[x,]", value)), 1, 1
        return x, y, z

    def shared_bytes(self, symbol: str) -> int:
        return int(_value_for(symbol, self._shared) or 0)

    def names_block(self, symbol: str) -> bool:
        return any(rule.kernel and rule.names(symbol) for rule in self._blocks)

    def names_shared(self, symbol: str) -> bool:
        return any(rule.kernel and rule.names(symbol) for rule in self._shared)

    def require_takers(self, of_blocks: bool, of_shared: bool) -> None:
        """An option that no subject takes must not seem to have been checked."""
        if self._blocks and not of_blocks:
            raise ArgumentError(
                "--block does not apply: programs, operators and kernels that fix a block "
                "choose their own launches. Leave it out."
            )
        if self._shared and not of_shared:
            raise ArgumentError("--shared does not apply: a warpfit kernel's arguments size it, so use --arg")

    def require_matches(self, symbols: Sequence[str]) -> None:
        """A misspelt name must not leave its kernel unchecked."""
        for rule in self._blocks + self._shared:
            if rule.kernel and not any(map(rule.names, symbols)):
                names = {min(spellings(symbol), key=len) for symbol in symbols}
                hint = did_you_mean(rule.kernel, names) or "Run without it to list the kernels."
                raise ArgumentError(f"no kernel is named {rule.kernel!r}. {hint}")


def _parse(option: str, text: str, form: re.Pattern[str], meaning: str) -> _Rule:
    kernel, _, value = text.replace(" ", "").rpartition("=")
    if not form.fullmatch(value):
        raise ArgumentError(f"{option} {text!r}: give a number of {meaning} or my_kernel=256")
    return _Rule(kernel, value)


def _value_for(symbol: str, rules: Sequence[_Rule]) -> str | None:
    """The last rule that names the kernel, else the last about every kernel."""
    applying = [rule for rule in rules if rule.kernel and rule.names(symbol)]
    applying = applying or [rule for rule in rules if not rule.kernel]
    return applying[-1].value if applying else None
