"""NVIDIA's command-line tools: finding them, and running them."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from warpfit.plan.chips import SM_PATTERN

HOW_TO_INSTALL = "pip install 'warpfit[check]', or put the CUDA toolkit's on PATH"


def find(name: str) -> list[str]:
    """Every copy of a tool: on PATH, in the CUDA toolkit, then in NVIDIA's pip packages."""
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    packaged = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/bin"))]
    copies = (shutil.which(name, path=folder) for folder in [None, Path(toolkit, "bin"), *packaged])
    return list(dict.fromkeys(str(Path(copy).absolute()) for copy in copies if copy))


def by_architecture(name: str) -> dict[str, str]:
    """For each architecture that some copy of a compiler accepts, the first such copy."""
    return {architecture: tool for tool in reversed(find(name)) for architecture in _architectures(tool)}


def run(*command: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run to the end, with both output streams in `.stdout`."""
    return subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


@cache
def _architectures(tool: str) -> list[str]:
    # Only the help lists them in every release.
    return re.findall(f"'({SM_PATTERN})'", run(tool, "--help").stdout)
