"""The IDX format, in which MNIST and similar datasets are published."""

import math
import re
from pathlib import Path

import numpy as np

from kerasreg.data.dataset import RawDataset
from kerasreg.data.file_access import open_file
from kerasreg.data.readers.registry import Reader, ReadOptions, check_path_without_targets, register_reader
from kerasreg_base import files
from kerasreg_base.catalog import is_path
from kerasreg_base.errors import KerasregError

_FILE_NAME = re.compile(r"(?P<prefix>[^.].*?)?images(?P<separator>[-.])idx[34](?P<suffix>-ubyte(\.gz)?)", re.IGNORECASE)
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@register_reader
class IdxReader(Reader):
    """The reader of pairs such as `train-images-idx3-ubyte.gz` and `train-labels-idx1-ubyte.gz`."""

    priority = -1

    def matches(self, source: str) -> bool:
        return is_path(source) and bool(_match_image_files(Path(source).expanduser()))

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        path = check_path_without_targets(source, options)
        splits = {}
        prefix_by_split: dict[str, str] = {}
        for file, match in _match_image_files(path).items():
            prefix = match["prefix"] or ""
            split = "test" if path.is_dir() and re.search("t10k|test", prefix.lower()) else "train"
            if prefix_by_split.setdefault(split, prefix) != prefix:
                raise KerasregError(f"{path} has two {split} image sets: {prefix_by_split[split]!r} and {prefix!r}.")
            label_file = file.with_name(f"{prefix}labels{match['separator']}idx1{match['suffix']}")
            splits[split] = options.transform.transform_batch(_read_array(file), str(file)), _read_array(label_file)
        return RawDataset(str(path), splits)


def _match_image_files(path: Path) -> dict[Path, re.Match[str]]:
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    return {file: match for file in candidates if (match := _FILE_NAME.fullmatch(file.name))}


def _read_array(path: Path) -> np.ndarray:
    with open_file(path, "rb") as stream:
        magic = stream.read(4).ljust(4)
        if magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
            raise KerasregError(f"{path} is not an IDX file.")
        dtype, shape = np.dtype(_DTYPES[magic[2]]), [int.from_bytes(stream.read(4)) for _ in range(magic[3])]
        byte_count = math.prod(shape) * dtype.itemsize
        files.check_uncompressed_size(path, byte_count)
        content = stream.read(byte_count + 1)
    if len(content) != byte_count:
        raise KerasregError(f"{path} is corrupt: its header declares {byte_count:,} bytes of data.")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="))
