"""The examples in the docs run, their links lead somewhere, and no public name is left out."""

import inspect
import operator
import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from opencl_device import skip_without_opencl

import warpfit as wf
from warpfit import cli
from warpfit.backends import nvrtc
from warpfit.jit.compiled import Compiled
from warpfit.passes import PASSES
from warpfit.plan import gpu_count
from warpfit.tuning.autotune import Tuned

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = ROOT / "docs" / "reference.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NEEDS_A_GPU = re.compile(r"""["']cuda(:\d)?["']|\.cuda\b|\bcupy\b""")


def read(page):
    return page.read_text(encoding="utf-8")


def script_of(page):
    """The Python blocks that this machine can run, each on the lines that it has in the page."""
    text, script = read(page), ""
    for block in FENCED.finditer(text):
        if block[1] == "python" and (gpu_count() or not NEEDS_A_GPU.search(block[2])):
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def frameworks_of(page):
    return re.findall(r"^import (torch\w*|cupy|jax)\b", script_of(page), re.MULTILINE)


LARGE = [pytest.mark.frameworks, pytest.mark.slow]


@pytest.mark.parametrize(
    "page", [pytest.param(x, id=x.name, marks=LARGE if frameworks_of(x) else ()) for x in PAGES]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    script, file = script_of(page), tmp_path / f"{page.stem}_examples.py"
    for framework in frameworks_of(page):
        pytest.importorskip(framework)
    if "import pyopencl" in script:
        skip_without_opencl()
    if "MI300X" in script:
        pytest.importorskip("ziglang")
    file.write_text(script, encoding="utf-8")  # kernels are read from their source file
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(file), run_name="__main__")


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path, monkeypatch):
    if "sm_53" not in nvrtc.supported_architectures():
        pytest.skip("needs CUDA 12")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(
        r"^warpfit (.+)", "".join(x[2] for x in FENCED.finditer(read(PAGES[0]))), re.MULTILINE
    )
    results = [CliRunner().invoke(cli.main, shlex.split(command, comments=True)) for command in commands]
    assert [result.exit_code for result in results] == [0, 0, 0]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", read(page)))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)


def test_every_public_name_is_documented():
    text, commands = read(REFERENCE), cli.main.list_commands(click.Context(cli.main))
    assert set(re.findall(r"`wf\.(\w+)", text)) == set(wf.__all__)
    assert set(re.findall(r"`warpfit (\w+)", text)) == set(commands)


# What the reference calls an instance of each class.
INSTANCES = {
    "kernel": wf.Kernel,
    "program": wf.Program,
    "fused": wf.Fused,
    "operator": wf.Operator,
    "built": Compiled,
    "tuned": Tuned,
}
SIGNATURES = re.findall(r"`([\w.]+)\.(\w+)\(([^`]*)\)`", read(REFERENCE))


def parameters_of(function):
    return [(x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(
    ("owner", "name", "written"),
    [
        pytest.param(*x, id=f"{x[0]}.{x[1]}", marks=LARGE if x[0].endswith(".torch") else ())
        for x in SIGNATURES
    ],
)
def test_the_reference_gives_the_real_signature(owner, name, written):
    if owner.endswith(".torch"):
        pytest.importorskip("torch")
    if owner in INSTANCES:
        real = parameters_of(getattr(INSTANCES[owner], name))[1:]  # without self
    else:
        real = parameters_of(getattr(pkgutil.resolve_name(re.sub(r"^wf\b", "warpfit", owner)), name))
    assert parameters_of(eval(f"lambda {written}: None", {"operator": operator})) == real


def test_every_pass_is_documented():
    text = read(ROOT / "docs" / "architecture.md")
    assert [each.__name__ for each in PASSES if f"`{each.__name__}`" not in text] == []
