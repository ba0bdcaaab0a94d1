"""Output files that appear whole or not at all, and temporary ones."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from warpfit.errors import ArgumentError, Error, TargetError

_LACK_OF_ROOM = (
    "No space left",
    "Disk quota exceeded",
    "File too large",
    "File size limit",
    "No usable temporary",
)


def check_writable(path: Path) -> None:
    """Fails now where `replacing` would fail after the work is done."""
    with _blaming(path):
        tempfile.TemporaryFile(dir=_destination(path).parent).close()


def make_folder(path: Path) -> None:
    with _blaming(path):
        path.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` if the block ends well."""
    with _blaming(path):
        destination = _destination(path)
        draft = destination.with_name(f".warpfit-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as stream:
                if destination.exists():
                    shutil.copymode(destination, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)


def _destination(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not a regular file. Choose another path.")
    return Path(os.path.realpath(path))  # a link stays a link


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(
            f"cannot write {path}: {error.strerror or error}. "
            "Choose a folder that exists, is writable and has room."
        ) from error


@contextmanager
def temporary_folder() -> Iterator[str]:
    """Whatever fails in it for want of room, be it a write or a tool, is reported as that."""
    try:
        with tempfile.TemporaryDirectory(prefix="warpfit-") as folder:
            yield folder
    except (OSError, Error) as error:
        lack = next((why for why in _LACK_OF_ROOM if why.lower() in str(error).lower()), None)
        if lack is None:
            raise
        raise TargetError(
            f"cannot write to the temporary folder {tempfile.tempdir or 'of this system'} ({lack}); "
            "make room there, or set TMPDIR to another folder"
        ) from error
