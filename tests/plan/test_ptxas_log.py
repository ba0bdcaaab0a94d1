import random
from dataclasses import astuple
from pathlib import Path

import pytest

from warpfit.plan import Resources, read_ptxas_log

DATA = Path(__file__).parents[1] / "data" / "check"
NINJA = (DATA / "ninja.log").read_text()


def read(text):
    return {(kernel.name, kernel.architecture): kernel.resources for kernel in read_ptxas_log(text)}


def report(name, architecture, resources):
    return [
        f"ptxas info    : Compiling entry function '{name}' for '{architecture}'",
        f"ptxas info    : Function properties for {name}",
        f"    {resources.stack_bytes} bytes stack frame, {resources.spill_bytes} bytes spill stores, "
        "4 bytes spill loads",
        f"ptxas info    : Used {resources.registers} registers, {resources.shared_bytes} bytes smem",
        "ptxas info    : Function properties for helper",
        "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads",
    ]


def test_cmake_builds():
    kernels = read(NINJA)
    assert len(kernels) == 10
    assert kernels["_ZN5tiles7reverseILi512EEEvPf", "sm_90"] == Resources(10, shared_bytes=2048, barriers=4)
    assert kernels["_Z6gatherIfEvPT_", "sm_75"] == Resources(47, stack_bytes=160, barriers=0)
    assert read((DATA / "make.log").read_text()) == kernels


def test_msbuild_projects_are_kept_apart():
    assert read((DATA / "msbuild.log").read_bytes().decode()) == {
        ("_Z4blurPfi", "sm_53"): Resources(13, shared_bytes=640),
        ("_Z5solvePd", "sm_53"): Resources(35, spill_bytes=20, stack_bytes=40),
        ("_Z4blurPfi", "sm_20"): Resources(11, shared_bytes=640),
    }


@pytest.mark.parametrize(
    "dress",
    [
        "{}\r",
        "\x1b[01m\x1b[K{}\x1b[m",
        "2026-03-01T10:00:00.1234567Z {}",
        "#12 3.456 {}",
        "[build]   {}  ",
        "     3>CUDACOMPILE : {} [C:\\src\\demo.vcxproj]",
        "10:12:31.100   1:7>{} (TaskId:35)",
    ],
)
def test_what_build_tools_add_to_lines(dress):
    assert read("\n".join(map(dress.format, NINJA.splitlines()))) == read(NINJA)


def test_a_log_copied_from_a_web_page():
    assert read(NINJA.replace(" ", "\N{NO-BREAK SPACE}")) == read(NINJA)


def test_two_compilers_on_one_line():
    assert read(NINJA.replace("\nptxas", "ptxas")) == read(NINJA)


@pytest.mark.parametrize("words", [["ptxas"], ["Compiling", "Used"]])
def test_filtered_logs_keep_their_registers(words):
    kernels = read_ptxas_log("\n".join(line for line in NINJA.splitlines() if any(w in line for w in words)))
    assert [k.resources.registers for k in kernels] == [r.registers for r in read(NINJA).values()]
    assert not any(kernel.knows_spills or kernel.doubt for kernel in kernels)


def test_demangled_logs():
    name = "void f<1, 2>(float*, int)"
    assert read("\n".join(report(name, "sm_90a", Resources(9)))) == {(name, "sm_90a"): Resources(9)}


def test_the_linker_has_the_last_word():
    linker = [
        "nvlink info    : Function properties for 'k': (target: sm_53)",
        "nvlink info    : used 48 registers, used 2 barriers, 168 stack, 4096 bytes smem (target: sm_53)",
    ]
    lines = report("k", "sm_53", Resources(24)) + report("k", "sm_62", Resources(24)) + linker
    linked = Resources(48, shared_bytes=4096, stack_bytes=168, barriers=2)
    assert list(read("\n".join(lines)).values()) == [linked, Resources(24)]


def test_any_interleaving_is_exact_or_an_admitted_upper_bound():
    rng, exact = random.Random(0), 0
    for _ in range(500):
        truth, jobs = {}, []
        for architecture in ("sm_53", "sm_75", "sm_90"):
            jobs.append([])
            for name in rng.sample("abcd", 3):
                truth[name, architecture] = Resources(*(rng.randint(1, 255) for _ in range(4)))
                jobs[-1] += report(name, architecture, truth[name, architecture])
        lines = []
        while jobs := [job for job in jobs if job]:
            job, count = rng.choice(jobs), rng.randint(1, 6)
            lines += job[:count]
            del job[:count]
        kernels = read_ptxas_log("\n".join(lines))
        assert len(kernels) == len(truth)
        for kernel in kernels:
            found, real = kernel.resources, truth[kernel.name, kernel.architecture]
            assert all(a >= b for a, b in zip(astuple(found)[:4], astuple(real)[:4], strict=True))
            assert kernel.doubt or found == real
            exact += not kernel.doubt
    assert exact > 1000


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (slice(0, 3), "line 1: the report of k has no 'Used N registers'. Keep the build's whole output"),
        (slice(2, 4), "line 2: 'Used N registers' follows no 'Compiling entry function'"),
    ],
)
def test_a_cut_report_is_refused(lines, message):
    with pytest.raises(ValueError, match=message):
        read_ptxas_log("\n".join(report("k", "sm_53", Resources(35))[lines]))


def test_endless_unfinished_reports_are_refused():
    with pytest.raises(ValueError, match="line 1025: over 1024 reports are unfinished"):
        read_ptxas_log("Compiling entry function 'k' for 'sm_53'\n" * 100_000)
