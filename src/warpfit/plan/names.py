"""From the many ways people name a chip to the chip."""

import re
from dataclasses import replace
from functools import cache

from warpfit.errors import ArgumentError, ArgumentTypeError, did_you_mean
from warpfit.plan import opencl
from warpfit.plan.chips import CPU, Chip, architectures, products
from warpfit.plan.device import live_chip
from warpfit.plan.integers import whole

CUDA_DEVICE = re.compile(r"cuda(?::(\d{1,4}))?")
OPENCL_DEVICE = re.compile(r"opencl(?::\s*(.+))?")
_ARCHITECTURE = re.compile(r"(?:(?:sm|compute)[_ -]?)?(\d{1,2})\.?(\d)[af]?(?:\+ptx)?")
_BRANDS_AND_PUNCTUATION = re.compile(r"nvidia|geforce|tesla|jetson|amd|radeon|instinct|[\W_]")
# What a driver's name adds that changes neither the architecture nor the SMs.
_PACKAGING = re.compile(
    r"\b(?:sxm\d*|\d+ ?gb?|hbm\w*|nvl|oam|vf|dgxs|generation|blackwell|(?:server|workstation) edition)\b"
)
# Names that tell only the architecture: a laptop's variant, a slice of a GPU, or a family of Jetsons.
_SERIES = {
    "tegra x1": "sm_53",
    "gtx 9[5-8]0": "sm_52",
    "gtx 10[5-8]0|titan xp": "sm_61",
    "tegra x2": "sm_62",
    "v100s": "sm_70",
    "xavier": "sm_72",
    r"gtx 16[3-6]0|rtx 20[6-8]0|quadro rtx \d000|titan rtx|t4g": "sm_75",
    "a800|(?:a100|a30).* mig": "sm_80",
    r"rtx 30[5-9]0|rtx a\d{3,4}|a2|a16": "sm_86",
    "orin": "sm_87",
    r"rtx 40[5-9]0|rtx \d{3,4} ada|l20": "sm_89",
    "h800|h20|h[12]00.* mig": "sm_90",
    "gb200": "sm_100",
    "g?b300": "sm_103",
    "thor": "sm_110",
    r"rtx 50[5-9]0|rtx pro \d{3,4}": "sm_120",
}


def chip(name_or_chip: str | Chip, *, sm_count: int | None = None) -> Chip:
    """Look a chip up by architecture ("sm_53", "5.3", "compute_90a") or product ("Jetson Nano").

    "cuda", "cuda:1" and "opencl" are devices here. `sm_count` gives the number of SMs where the name
    does not tell, or overrides it.
    """
    if isinstance(name_or_chip, Chip):
        found = name_or_chip
    elif isinstance(name_or_chip, str):
        found = _look_up(name_or_chip)
    else:
        raise ArgumentTypeError(f"a chip is a Chip or a name such as 'sm_86' or 'T4', not {name_or_chip!r}")
    return found if sm_count is None else replace(found, sm_count=whole("sm_count", sm_count, minimum=1))


def known_sm_count(chip: Chip) -> int:
    """The number of SMs, for those who cannot size a grid without it."""
    if chip.sm_count is not None:
        return chip.sm_count
    example = next((name for name, product in products().items() if product.name == chip.name), None)
    raise ArgumentError(
        f"a grid is sized by the number of SMs, which {chip.name!r} does not tell: "
        f"pass wf.chip({chip.name!r}, sm_count=...)"
        + (f" or a product such as {example!r}" if example else "")
    )


def _look_up(name: str) -> Chip:
    text = name.strip().lower()
    if live := CUDA_DEVICE.fullmatch(text):
        return live_chip(int(live[1] or 0))
    if device := OPENCL_DEVICE.fullmatch(text):
        return opencl.describe(opencl.find_device(device[1] or ""))[0]
    bare = _PACKAGING.sub(" ", text)
    for spelling in (text, bare, bare.replace("pcie", " ")):
        if found := _chips_by_key().get(_key(spelling)):
            return found
    for pattern, architecture in _SERIES.items():
        if re.search(rf"\b(?:{pattern})\b", text):
            return replace(architectures()[architecture], product=name.strip())
    hint = did_you_mean(_key(text), _chips_by_key(), _usual_name)
    raise ArgumentError(f"unknown chip {name!r}. {hint and hint + ' '}`warpfit chips` lists the known ones.")


def _usual_name(key: str) -> str:
    return _chips_by_key()[key].product or _chips_by_key()[key].name


def _key(name: str) -> str:
    """What all the spellings of one name have in common."""
    if architecture := _ARCHITECTURE.fullmatch(name):
        return f"sm{architecture[1]}{architecture[2]}"
    return _BRANDS_AND_PUNCTUATION.sub("", name)


@cache
def _chips_by_key() -> dict[str, Chip]:
    named = {CPU.name: CPU} | architectures() | products()
    return {_key(name.lower()): found for name, found in named.items()}
