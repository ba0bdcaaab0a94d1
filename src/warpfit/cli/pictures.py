"""What `--plot` needs, checked before a command does any work."""

import importlib.util
from pathlib import Path

from warpfit import files
from warpfit.errors import ArgumentError

PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def check_drawable(file: Path) -> None:
    if file.suffix.lower() not in PICTURES:
        raise ArgumentError(f"--plot {file}: unknown format. End its name with {', '.join(PICTURES)}.")
    if importlib.util.find_spec("matplotlib") is None:
        raise ArgumentError("--plot needs matplotlib. Install it with: pip install 'warpfit[plot]'")
    files.check_writable(file)
