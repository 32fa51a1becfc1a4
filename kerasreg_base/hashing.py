"""SHA-256 digests of files, text and arrays. Stored files contain these digests, so the results must not change."""

import hashlib
import os
from collections.abc import Buffer, Iterable


def hash_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_chunks(chunks: Iterable[str | Buffer]) -> str:
    """Return the digest of the concatenation of UTF-8 strings, bytes and C-contiguous arrays."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk.encode() if isinstance(chunk, str) else chunk)
    return digest.hexdigest()
