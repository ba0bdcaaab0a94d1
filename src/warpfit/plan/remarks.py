"""Reads what AMD's compiler prints under -Rpass-analysis=kernel-resource-usage."""

import re
from collections.abc import Iterator

from warpfit.errors import ArgumentError
from warpfit.plan.chips import architectures
from warpfit.plan.integers import round_up
from warpfit.plan.ptxas import COLOUR
from warpfit.plan.resources import KernelReport, Resources

# The function's place in its source stands before the word "remark" or, from the linker, after it.
_REMARK = re.compile(r"(?:(\S+:\d+:\d+): +)?([A-Za-z ]{1,30})(?: \[[A-Za-z/]+\])?: (\S+)")
_ACCUMULATORS_START_AT = 4  # they follow the other vector registers in one file, at a multiple of this
_MOST_SCALAR_REGISTERS = 108
_UNRESOLVED = (
    "the log does not give all its counts, so those are the most that the chip allows (check it once linked)"
)


def read_amd_remarks(log: str, architecture: str) -> list[KernelReport]:
    """A log does not name its architecture. A parallel build's reports are told apart by their places."""
    functions: list[dict[str, str]] = []
    latest: dict[str, dict[str, str]] = {}
    for place, label, value in _remarks(log):
        if label == "Function Name":
            functions.append({})
            latest[place] = functions[-1]
        if place in latest:
            latest[place].setdefault(label, value)
    for fields in functions:
        is_device_function = fields.get("Occupancy") == "0" and "VGPRs Spill" in fields
        if "LDS Size" not in fields and not is_device_function:
            raise ArgumentError(
                f"the report of {fields['Function Name']} is cut short, or mixed with another of the same "
                "function. Keep the build's whole output, and build with `make -O` or ninja."
            )
    return [_report(fields, architecture) for fields in functions if "LDS Size" in fields]


def _remarks(log: str) -> Iterator[tuple[str, str, str]]:
    for line in COLOUR.sub("", log).splitlines():
        before, _, after = line.partition("remark: ")
        if remark := _REMARK.match(after.lstrip()):
            place = remark[1] or before.rstrip().rpartition(" ")[2]
            yield place, remark[2].removeprefix("Total"), remark[3]


def _report(fields: dict[str, str], architecture: str) -> KernelReport:
    """A kernel that calls code in another file has formulas for counts. The most it could use stands in."""
    chip = architectures()[architecture]
    unknown = {label for label, value in fields.items() if not value.isdecimal()}

    def count(label: str, most: int = 0) -> int:
        return most if label in unknown else int(fields.get(label, 0))

    vector, accumulators = count("VGPRs"), count("AGPRs")
    registers = round_up(vector, _ACCUMULATORS_START_AT) + accumulators if accumulators else vector
    knows_registers = "VGPRs" in fields and unknown.isdisjoint(("VGPRs", "AGPRs"))
    resources = Resources(
        registers=registers if knows_registers else chip.max_registers_per_thread,
        shared_bytes=count("LDS Size", chip.shared_per_block),
        spill_bytes=4 * count("VGPRs Spill"),
        stack_bytes=count("ScratchSize"),
        scalar_registers=count("SGPRs", _MOST_SCALAR_REGISTERS),
    )
    return KernelReport(
        fields["Function Name"],
        architecture,
        resources,
        knows_spills=fields.get("VGPRs Spill", "").isdecimal(),
        knows_bounds=False,
        doubt=None if knows_registers and unknown.isdisjoint(("SGPRs", "LDS Size")) else _UNRESOLVED,
        knows_stack=fields.get("ScratchSize", "").isdecimal() and fields.get("Dynamic Stack") != "True",
    )
