"""Listing and opening data files."""

import contextlib
import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import natsort

from kerasreg_base.errors import KerasregError

MAX_LINE_LENGTH = 2**22


def check_exists(path: Path) -> Path:
    """Return `path` with `~` expanded. Raise if it does not exist."""
    if not path.expanduser().exists():
        raise KerasregError(f"{path} does not exist.")
    return path.expanduser()


def list_files(directory: Path, suffixes: Iterable[str]) -> list[Path]:
    """Return the files at any depth of `directory` that have one of the lowercase `suffixes` and are not hidden."""
    suffixes = tuple(suffixes)
    return [
        path
        for path in directory.rglob("*")
        if path.name.lower().endswith(suffixes)
        and path.is_file()
        and not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(directory).parts)
    ]


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort so that `frame2` precedes `frame10`."""
    return natsort.natsorted(paths, alg=natsort.ns.PATH | natsort.ns.IGNORECASE)


@contextlib.contextmanager
def open_file(path: Path, mode: str, encoding: str | None = None) -> Iterator[IO[Any]]:
    """Open a file, decompressing it if its suffix is .gz, and convert read errors to `KerasregError`."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, encoding=encoding) as stream:
            yield cast("IO[Any]", stream)
    except UnicodeDecodeError as error:
        raise KerasregError(f"{path} is not text in UTF-8. Save it in that encoding.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise KerasregError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file."""
    with open_file(path, "rt", "utf-8-sig") as stream:
        while line := stream.readline(MAX_LINE_LENGTH + 1):
            if len(line) > MAX_LINE_LENGTH:
                raise KerasregError(f"{path} has a line longer than the limit of {MAX_LINE_LENGTH:,} characters.")
            if "\0" in line:
                raise KerasregError(f"{path} is not text in UTF-8: it contains null bytes.")
            yield line
