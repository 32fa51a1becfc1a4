"""Named datasets from TensorFlow Datasets, with a cache of their decoded arrays."""

import contextlib
import os
import zipfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from kerasreg.data.dataset import SPLIT_NAMES, RawDataset
from kerasreg.data.preprocessing.images import ImageTransform
from kerasreg.data.readers.registry import Reader, ReadOptions, register_reader
from kerasreg.version import __version__
from kerasreg_base import files
from kerasreg_base.catalog import SAMPLE_DATASET, is_path
from kerasreg_base.errors import KerasregError
from kerasreg_base.hashing import hash_chunks

# The names that other readers match, as suggestions for a misspelled one.
_EXTRA_SUGGESTIONS = (SAMPLE_DATASET, "coil100/100objects", "coil100/30objects")


@register_reader
class NamedDatasetReader(Reader):
    """The reader of TensorFlow Datasets. It matches any name that no other reader does."""

    priority = -2

    def matches(self, source: str) -> bool:
        return not is_path(source)

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        if len(options.targets) < 2:
            return read_with_cache(source, next(iter(options.targets), None), options.transform)
        data_by_target = {target: read_with_cache(source, target, options.transform) for target in options.targets}
        first_data = data_by_target[options.targets[0]]
        splits = {
            name: (x, {target: data.splits[name][1] for target, data in data_by_target.items()})
            for name, (x, _) in first_data.splits.items()
            if all(name in data.splits for data in data_by_target.values())
        }
        class_names = {target: data.class_names for target, data in data_by_target.items()}
        return replace(first_data, splits=splits, class_names=class_names)


def read_with_cache(name: str, target: str | None, transform: ImageTransform) -> RawDataset:
    """Read a dataset from the cache of decoded arrays, or else from TensorFlow Datasets, and cache it."""
    cache_key = repr((name, target, transform, __version__, metadata.version("tensorflow-datasets")))
    cache_directory = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser() / "kerasreg_decoded"
    cache_file = cache_directory / f"{hash_chunks([cache_key])[:32]}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cache_file) as cache:
        if Path(str(cache["origin"])).stat().st_mtime_ns == cache["written"]:
            splits = {
                split: (cache[f"x_{split}"], cache[f"y_{split}"]) for split in SPLIT_NAMES if f"x_{split}" in cache
            }
            return RawDataset(name, splits, cache["class_names"].tolist(), str(cache["credit"]))
    # Imported here, since importing TensorFlow Datasets takes seconds.
    from kerasreg.data.readers import tfds

    raw_data, info_file = tfds.read_dataset(name, target, transform, _EXTRA_SUGGESTIONS)
    cache_entries: dict[str, Any] = {"class_names": np.array(raw_data.class_names, str), "credit": raw_data.credit}
    for split, (x, y) in raw_data.splits.items():
        cache_entries |= {f"x_{split}": x, f"y_{split}": y}
    # The cache is optional, so a read-only or full disk is not an error.
    with contextlib.suppress(OSError, KerasregError):
        cache_entries |= {"origin": str(info_file), "written": info_file.stat().st_mtime_ns}
        cache_directory.mkdir(exist_ok=True)
        with files.write_atomically(cache_file) as temporary_file:
            np.savez(temporary_file, allow_pickle=False, **cache_entries)
    return raw_data
