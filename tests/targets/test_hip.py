"""HIP is compiled, never run. `make test-all` also simulates and compiles the whole suite as gfx942."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import warpfit as wf
from warpfit.backends import hip
from warpfit.checking.catalogue import own_examples
from warpfit.cli import main
from warpfit.plan import kernel_occupancy
from warpfit.plan.remarks import read_amd_remarks

OPERATORS = own_examples()

pytest.importorskip("ziglang")

CHIPS = ["gfx90a", "gfx942", "gfx1100"]


@wf.kernel(block=128)
def vote(x, out):
    tile = wf.shared(x.dtype, 128)
    tile[wf.thread_idx.x] = x[wf.thread_idx.x]
    wf.barrier()
    out[wf.thread_idx.x] = wf.ballot(tile[127 - wf.thread_idx.x] > 0)


ARRAYS = np.zeros(128, np.float32), np.zeros(128, np.uint64)


@pytest.mark.parametrize(("chip", "mask"), [("MI300X", "unsigned long long"), ("RX 7900 XTX", "unsigned")])
def test_the_source_and_its_resources(chip, mask):
    built = vote.compile(*ARRAYS, target=chip, grid=1)
    assert "__launch_bounds__(128)" in built.source
    assert re.search(rf"  {mask} \w+ = (\(unsigned\))?__ballot", built.source)
    used = built.resources
    assert (used.shared_bytes, used.spill_bytes, used.stack_bytes) == (512, 0, 0)
    assert used.registers and used.scalar_registers


def test_running_is_refused_with_the_ways_that_work():
    with wf.target("gfx942"), pytest.raises(wf.TargetError, match=r"does not launch it.*opencl.*sim"):
        vote[1](*ARRAYS)


@pytest.mark.parametrize(
    ("spelling", "name", "units"),
    [("MI250", "gfx90a", 104), ("AMD Instinct MI300X", "gfx942", 304), ("radeon rx 7900 xtx", "gfx1100", 48)],
)
def test_products(spelling, name, units):
    chip = wf.chip(spelling)
    assert (chip.name, chip.sm_count) == (name, units)
    assert wf.launch_config(10**9, spelling, wf.Resources(registers=16)).grid == (2 * units, 1, 1)


def holding(vector, scalar=1, shared=0, threads=256):
    """A kernel that names its last register, so that the compiler counts exactly that many."""
    last = f"v{vector - 1}" if vector <= 256 else f'v255", "a{vector - 257}'
    tile = f'__shared__ char tile[{shared}]; asm volatile("" :: "v"(tile));' * bool(shared)
    bounds = f"__attribute__((amdgpu_flat_work_group_size({threads}, {threads})))"
    body = f'{tile} asm volatile("" ::: "{last}", "s{scalar - 1}");'
    return f'extern "C" __global__ {bounds} void k{vector}_{scalar}_{shared}() {{ {body} }}\n'


@pytest.mark.parametrize("name", CHIPS)
def test_occupancy_is_the_compilers(name):
    chip = wf.chip(name)
    kernels = [holding(count) for count in range(1, chip.max_registers_per_thread + 1)]
    kernels += [holding(8, scalar=count) for count in range(60, 101)]
    kernels += [holding(8, shared=kib << 10) for kib in range(1, 65)]
    log = hip.remarks("".join(kernels), chip)
    theirs = [int(waves) for waves in re.findall(r"Occupancy \[waves/SIMD\]: (\d+)", log)]
    reports, waves_a_block = read_amd_remarks(log, name), 256 // chip.warp_size
    assert len(reports) == len(kernels)
    for report, waves in zip(reports, theirs, strict=True):
        blocks = waves * chip.sub_partitions // waves_a_block
        assert kernel_occupancy(chip, report.resources, 256).blocks_per_sm == blocks, report


def fits(example, chip):
    for kernel in example.compile(chip).kernels:
        used = kernel.resources
        assert kernel_occupancy(wf.chip(chip), used, kernel.threads).blocks_per_sm
        assert used.spill_bytes == 0, f"{kernel.name} for {example}"


@pytest.mark.parametrize(
    "operator", [pytest.param(x, marks=() if x in ("nms", "topk") else pytest.mark.slow) for x in OPERATORS]
)
def test_every_operator_compiles(operator):
    examples = OPERATORS[operator]
    fits(examples[len(examples) // 2], "gfx942")


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_every_operator_fits_every_chip_without_spilling(operator, chip):
    """Each chip gets a third of the examples, from the last, which is the hungriest."""
    examples = OPERATORS[operator]
    for example in examples[::-1][CHIPS.index(chip) :: 3]:
        fits(example, chip)


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


def test_checking_a_build_log(tmp_path):
    log = tmp_path / "build.log"
    log.write_text(hip.remarks(holding(40) + holding(200), wf.chip("gfx90a")), encoding="utf-8")
    result = check(log, "--chip", "MI250", "--block", 1024, "--json")
    found = {
        x["registers"]: (x["status"], x["largest_block"], x["estimate"]) for x in json.loads(result.stdout)
    }
    assert (result.exit_code, found) == (1, {40: ("ok", 1024, False), 200: ("fail", 512, False)})
    assert "name the --chip" in check(log).stderr
    assert "its own --chip alone" in check(log, "--chip", "MI250", "--chip", "T4").stderr


def test_logs_as_builds_leave_them():
    log = hip.remarks(holding(40) + holding(200), wf.chip("gfx90a"))
    clean, lines = read_amd_remarks(log, "gfx90a"), [x for x in log.splitlines() if "remark: " in x]
    first, second = lines[: len(lines) // 2], lines[len(lines) // 2 :]
    assert [x.resources.registers for x in clean] == [40, 200]
    for changed in (
        [line for pair in zip(first, second, strict=True) for line in pair],
        [line.replace("remark: ", "\x1b[0;1;34mremark: \x1b[0m") for line in lines],
        [re.sub(r"(\S+ )(remark: )", r"\2\1", line) for line in lines],
        [f"12:00:{k:02} {line}\r" for k, line in enumerate(lines)],
    ):
        assert read_amd_remarks("\n".join(changed), "gfx90a") == clean
    for broken in (lines[:-1], lines[:-5], [line for line in first for _ in range(2)]):
        with pytest.raises(wf.ArgumentError, match=r"the report of k\w+ is cut short, or mixed"):
            read_amd_remarks("\n".join(broken), "gfx90a")
    device_function = [re.sub(r"SIMD\]: \d", "SIMD]: 0", line) for line in first[:-1]]
    assert read_amd_remarks("\n".join(device_function + second), "gfx90a") == clean[1:]


def test_checking_an_operator_and_refusing_cuda(tmp_path):
    result = check("soft_nms", "--chip", "gfx90a")
    assert "13 ok" in result.stdout and "estimate" not in result.stdout
    (source := tmp_path / "a.cu").write_text("__global__ void k() {}", encoding="utf-8")
    assert "cannot be checked for MI300X (gfx942)" in check(source, "--chip", "MI300X").stderr


def test_division_by_multiplying_compiles():
    @wf.kernel
    def wrap(x, out):
        for i in wf.grid(len(out)):
            out[i] = x[i % len(x)]

    assert "__umulhi" in wrap.compile(np.ones(3), np.ones(9), target="gfx942").source
