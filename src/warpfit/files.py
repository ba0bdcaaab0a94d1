"""Output files that appear whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from warpfit.errors import ArgumentError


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
