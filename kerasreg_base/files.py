"""File I/O: atomic writes, directory locks, and reads with size limits."""

import contextlib
import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasreg_base.errors import KerasregError, format_names
from kerasreg_base.validation import check_format_version

if TYPE_CHECKING:
    from filelock import BaseFileLock

LOCK_FILE, TEMPORARY_PREFIX = ".lock", ".partial."
# An archive is rejected only if it exceeds both limits.
_MAX_UNCOMPRESSED_BYTES, _MAX_COMPRESSION_RATIO = 2**30, 200
_MAX_TEXT_BYTES = 2**24

type JsonObject = dict[str, Any]


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. On failure, `path` is unchanged."""
    temporary_path = path.with_name(TEMPORARY_PREFIX + path.name)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise KerasregError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: JsonObject) -> None:
    write_file(path, json.dumps(content, indent=2) + "\n")


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return CSV text with a column for every key. Cells that a spreadsheet would run as formulas are escaped."""
    columns = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column, "")) for column in columns] for row in rows)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    if not isinstance(value, str) or re.fullmatch(r"[-+]*[\d.]*", value):
        return value
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def acquire_lock(directory: Path) -> "BaseFileLock":
    """Create `directory` and lock it against other processes until `release_lock` or the end of this process."""
    # Imported here, to reduce the startup time of the CLI.
    import filelock

    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory.resolve() / LOCK_FILE, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise KerasregError(f"Another process is training in {directory}.") from error
    return lock


def release_lock(lock: "BaseFileLock") -> None:
    """Release `lock` and delete its file."""
    with contextlib.suppress(OSError):
        Path(lock.lock_file).unlink()
    lock.release(force=True)


def read_text(path: Path) -> str:
    """Read a UTF-8 metadata file, such as a recipe or a card, with a size limit."""
    with path.open("rb") as stream:
        content = stream.read(_MAX_TEXT_BYTES + 1)
    if len(content) > _MAX_TEXT_BYTES:
        raise KerasregError(f"{path} exceeds the limit of {_MAX_TEXT_BYTES >> 20} MiB for a metadata file.")
    return content.decode("utf-8-sig")


def read_versioned_json(path: Path, max_version: int, required_keys: Set[str]) -> JsonObject:
    """Read a JSON object, and validate its `format` version and its keys."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise KerasregError(f"{path} is corrupt: {error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise KerasregError(f"{path} is corrupt: it has no integer `format`.")
    check_format_version(path, content["format"], max_version)
    if missing_keys := required_keys - content.keys():
        raise KerasregError(f"{path} is corrupt: it lacks {format_names(sorted(missing_keys))}.")
    return content


def check_archive_size(path: Path) -> None:
    """Raise if the index of a zip archive declares an excessive uncompressed size. Other files are not checked."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_uncompressed_size(path, sum(entry.file_size for entry in archive.infolist()))


def check_uncompressed_size(path: Path, byte_count: int) -> None:
    if byte_count > max(_MAX_UNCOMPRESSED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise KerasregError(
            f"{path} would expand to {byte_count / 2**30:.1f} GiB. The limit is {_MAX_UNCOMPRESSED_BYTES >> 30} GiB, "
            f"or {_MAX_COMPRESSION_RATIO} times the file's size; save larger data uncompressed."
        )
