"""The resource reports of `ptxas -v`, picked out of whatever else a build prints.

ptxas reports a kernel in four lines, of which only the first two name it:

    ptxas info    : Compiling entry function 'saxpy' for 'sm_53'
    ptxas info    : Function properties for saxpy
        0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
    ptxas info    : Used 35 registers, used 1 barriers, 512 bytes smem

Parallel builds shuffle the lines of several compilers together. Where their order cannot tell whose
numbers are whose, each kernel gets the largest of those that could be its own, and a doubt.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from warpfit.errors import ArgumentError
from warpfit.plan.chips import SM_PATTERN, nearest_known_chip
from warpfit.plan.resources import KernelReport, Resources

MAX_OPEN_REPORTS = 1024
"""More than any build has compilers running at once."""

COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# MSBuild's "3>" and Docker's "#12", perhaps after a time stamp.
_JOB = re.compile(r"(?:[\d\[][\d:.TZ\]-]{4,40})? ?(\d{1,5}(?::\d{1,5})?>|#\d{1,5} )")
_ENTRY = re.compile(rf"Compiling entry function '([^']+)' for '({SM_PATTERN})'")
_PROPERTIES = re.compile(r"Function properties for ([^'].*)")
_USED = re.compile(r"Used \d{1,9} registers")
_QUANTITY = re.compile(r"\b(\d{1,9}) (?:bytes )?(registers|barriers|smem|stack|cumulative|spill stores)")
_LINKED_ENTRY = re.compile(r"Function properties for '([^']+)':(?: \(target: (sm_\w+)\))?")
_LINKED_USED = re.compile(r"used \d{1,9} registers")

_ERROR = re.compile(r"\b(?:ptxas|nvlink)(?:\.exe)? (?:[^;]{1,4096}; )?(?:error|fatal) ?:.*")

_INTERLEAVED = (
    "the log interleaves its report with others, so these are the largest numbers that could be its own "
    "(build with `make -O` or ninja to be sure)"
)
_KEEP_IT_WHOLE = "Keep the build's whole output, stderr included, with no lines wrapped."


def read_ptxas_log(text: str) -> list[KernelReport]:
    """Every kernel reported in `text`, in order. A report that is cut short is an ArgumentError."""
    jobs: dict[str, _Job] = defaultdict(_Job)
    for number, job, message in _messages(text):
        jobs[job].read(number, message)
    kernels = sorted((kernel for job in jobs.values() for kernel in job.finish()), key=lambda k: k.line)
    linked = {kernel: used for job in jobs.values() for kernel, used in job.linked.items()}
    return [kernel.report(linked) for kernel in kernels]


def read_ptxas_errors(text: str) -> list[str]:
    """Each different error line of ptxas or nvlink."""
    lines = (" ".join(x.split()) for x in COLOUR.sub("", text).splitlines() if "error" in x or "fatal" in x)
    return list(dict.fromkeys(error[0] for line in lines if (error := _ERROR.search(line))))


def _messages(text: str) -> Iterator[tuple[int, str, str]]:
    """(line number, job, message) for whatever might be part of a report."""
    job = ""
    for number, raw in enumerate(COLOUR.sub("", text).splitlines(), start=1):
        line = " ".join(raw.split())
        # MSBuild names the job only when it changes.
        if prefix := _JOB.match(line):
            job = prefix[1]
        if "unction " in line or " stack frame" in line or " registers" in line:
            # Two compilers can write to one line.
            for message in line.split("ptxas "):
                yield number, job, message.rstrip()


@dataclass(eq=False)
class _Function:
    name: str
    architecture: str
    line: int
    quantities: dict[str, int] = field(default_factory=dict)
    interleaved: bool = False

    def hold_at_least(self, message: str) -> None:
        for value, name in _QUANTITY.findall(message):
            self.quantities[name] = max(int(value), self.quantities.get(name, 0))

    def report(self, linked: dict[tuple[str, str], str]) -> KernelReport:
        # Separate compilation: the linker adds what the kernel's callees need.
        found, own_shared = self.quantities, self.quantities.pop("smem", 0)
        self.hold_at_least(linked.get((self.name, self.architecture)) or linked.get((self.name, ""), ""))
        reserved = nearest_known_chip(self.architecture).reserved_shared_in_cubin  # which the linker counts
        resources = Resources(
            registers=found["registers"],
            shared_bytes=max(own_shared, found.get("smem", 0) - reserved),
            spill_bytes=found.get("spill stores", 0),
            stack_bytes=max(found.get("stack", 0), found.get("cumulative", 0)),
            barriers=found.get("barriers", 1),
        )
        return KernelReport(
            self.name,
            self.architecture,
            resources,
            knows_spills="spill stores" in found,
            knows_bounds=False,
            knows_stack="stack" in found or "cumulative" in found,
            doubt=_INTERLEAVED if self.interleaved else None,
        )


@dataclass
class _Queue:
    """The functions that await one kind of nameless line, until there has been one for each."""

    functions: list[_Function] = field(default_factory=list)
    served: int = 0

    def serve(self, number: int, message: str) -> None:
        _limit_open_reports(number, self.functions)
        for function in self.functions:
            function.interleaved |= len(self.functions) > 1
            function.hold_at_least(message)
        self.served += 1
        if self.served >= len(self.functions):
            self.functions, self.served = [], 0


@dataclass
class _Job:
    """The lines that cannot be told apart by their prefix."""

    kernels: list[_Function] = field(default_factory=list)
    announced: list[_Function] = field(default_factory=list)
    opened_early: Counter[str] = field(default_factory=Counter)
    frames: _Queue = field(default_factory=_Queue)
    usages: _Queue = field(default_factory=_Queue)
    linking: tuple[str, str] | None = None
    linked: dict[tuple[str, str], str] = field(default_factory=dict)  # the linker's line for each kernel

    def read(self, number: int, message: str) -> None:
        if entry := _ENTRY.search(message):
            self.kernels.append(_Function(entry[1], entry[2], number))
            self.announced.append(self.kernels[-1])
            _limit_open_reports(number, self.announced)
        elif properties := _PROPERTIES.search(message):
            self._open(number, properties[1])
        elif "bytes stack frame" in message:
            self.frames.serve(number, message)
        elif _USED.search(message):
            self._close(number, message)
        elif entry := _LINKED_ENTRY.search(message):
            self.linking = entry[1], entry[2] or ""
        elif self.linking and _LINKED_USED.search(message):
            self.linked[self.linking], self.linking = message, None

    def _open(self, number: int, name: str) -> None:
        # Build tools append to lines, and a log that has been through c++filt has spaces in its names.
        kernels = [kernel for kernel in self.announced if f"{name} ".startswith(f"{kernel.name} ")]
        if kernels:
            # Several are one kernel, compiled for several architectures at once. This line opens them all.
            self.announced = [kernel for kernel in self.announced if kernel not in kernels]
            self.opened_early[name] += len(kernels) - 1
            self.usages.functions += kernels
            self.frames.functions += kernels
        elif self.opened_early[name]:
            self.opened_early[name] -= 1
        else:  # a device function, whose frame no kernel must take for its own
            self.frames.functions.append(_Function(name, "", number))

    def _close(self, number: int, message: str) -> None:
        if not self.usages.functions:  # a filter took the lines between
            self.usages.functions, self.announced = self.announced, []
        if not self.usages.functions:
            raise ArgumentError(
                f"line {number}: 'Used N registers' follows no 'Compiling entry function'. {_KEEP_IT_WHOLE}"
            )
        self.usages.serve(number, message)

    def finish(self) -> list[_Function]:
        if unfinished := self.usages.functions + self.announced:
            raise ArgumentError(
                f"line {unfinished[0].line}: the report of {unfinished[0].name} has no 'Used N registers'. "
                + _KEEP_IT_WHOLE
            )
        return self.kernels


def _limit_open_reports(number: int, functions: list[_Function]) -> None:
    if len(functions) > MAX_OPEN_REPORTS:
        raise ArgumentError(
            f"line {number}: over {MAX_OPEN_REPORTS} reports are unfinished. {_KEEP_IT_WHOLE}"
        )
