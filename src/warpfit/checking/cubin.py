"""Kernel resources as a cubin records them."""

import io
import math
import struct
from collections import defaultdict
from collections.abc import Iterator

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section, SymbolTableSection

from warpfit.errors import ArgumentError
from warpfit.plan import KernelReport, Resources
from warpfit.plan.chips import nearest_known_chip

# The attributes of .nv.info sections that matter here; `cuobjdump -elf` calls them EIATTR_*.
_MAX_THREADS = 0x05
_REQNTID = 0x10
_FRAME_SIZE = 0x11
_MIN_STACK_SIZE = 0x12
_REGCOUNT = 0x2F
_NUM_BARRIERS = 0x4C

_SIZED_FORMAT = 4
_ENTRY_POINT = 0x10  # in a symbol's st_other
_UNKNOWN_STACK = 0xFFFFFFFF  # the kernel recurses

_UNLINKED = "it is not linked yet, and may gain registers and shared memory (check the linked binary)"


def read_cubin(image: bytes) -> list[KernelReport]:
    try:
        return list(_kernels(ELFFile(io.BytesIO(image))))
    except (ELFError, struct.error, LookupError, OverflowError, ValueError) as error:
        raise ArgumentError(f"not a whole cubin ({error}): rebuild it with `nvcc -cubin`") from error


def _kernels(elf: ELFFile) -> Iterator[KernelReport]:
    if elf["e_machine"] != "EM_CUDA":
        raise ELFError("it holds host code")
    # The architecture moved up a byte in version 8 of the ABI.
    shift = 8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else 0
    architecture = f"sm_{elf['e_flags'] >> shift & 0xFF}"
    is_linked = elf["e_type"] == "ET_EXEC"
    reserved = nearest_known_chip(architecture).reserved_shared_in_cubin if is_linked else 0

    sections = {section.name: section for section in elf.iter_sections()}
    by_symbol: dict[int, dict[int, int]] = defaultdict(dict)
    for attribute, words in _attributes(sections.get(".nv.info")):
        if attribute in (_REGCOUNT, _FRAME_SIZE, _MIN_STACK_SIZE):
            by_symbol[words[0]][attribute] = words[1]

    for index, name in _entry_points(sections[".symtab"]):
        code, shared = sections[f".text.{name}"], sections.get(f".nv.shared.{name}")
        counts, own = by_symbol[index], dict(_attributes(sections.get(f".nv.info.{name}")))
        stacks = [counts[x] for x in (_FRAME_SIZE, _MIN_STACK_SIZE) if x in counts]
        bounds = own.get(_REQNTID) or own.get(_MAX_THREADS)
        # Older compilers keep the registers and the barriers in the header of the code section.
        resources = Resources(
            registers=counts.get(_REGCOUNT, code["sh_info"] >> 24),
            shared_bytes=max(shared["sh_size"] - reserved, 0) if shared else 0,
            stack_bytes=max((x for x in stacks if x != _UNKNOWN_STACK), default=0),
            barriers=own[_NUM_BARRIERS][0] if _NUM_BARRIERS in own else code["sh_flags"] >> 20 & 0x1F,
            max_threads=math.prod(bounds) if bounds else None,
        )
        if not resources.registers:
            raise ELFError(f"it does not record the registers of {name}")
        yield KernelReport(
            name,
            architecture,
            resources,
            knows_spills=not any(stacks),  # spills would be on the stack
            doubt=None if is_linked else _UNLINKED,
            knows_stack=_UNKNOWN_STACK not in stacks,
        )


def _entry_points(symbols: Section) -> Iterator[tuple[int, str]]:
    """(symbol index, name) of each kernel defined here."""
    if not isinstance(symbols, SymbolTableSection):
        raise ELFError("it has no symbol table")
    # pyelftools drops the bits of st_other that CUDA uses.
    other = symbols.data()[5 if symbols.elffile.elfclass == 64 else 13 :: symbols["sh_entsize"]]
    for index, flags in enumerate(other):
        if flags & _ENTRY_POINT:
            symbol = symbols.get_symbol(index)
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF":
                yield index, symbol.name


def _attributes(section: Section | None) -> Iterator[tuple[int, tuple[int, ...]]]:
    """(attribute, its 32-bit words). A record holds either a small value or the size of what follows."""
    data, offset = section.data() if section else b"", 0
    while offset < len(data):
        form, attribute, value = struct.unpack_from("<BBH", data, offset)
        offset += 4
        if form == _SIZED_FORMAT:
            yield attribute, struct.unpack_from(f"<{value // 4}I", data, offset)
            offset += value
        else:
            yield attribute, (value,)
