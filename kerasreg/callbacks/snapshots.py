"""An `.npz` file of JSON values and arrays, which is read without unpickling."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasreg_base import files
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_format_version

type Snapshot = dict[str, Any]

FORMAT_VERSION = 2


def save_snapshot(path: Path, snapshot: Snapshot) -> None:
    arrays: list[np.ndarray] = []

    def encode_array(value: object) -> dict[str, str]:
        array = np.asarray(value)
        # NumPy's format has no bfloat16. `Variable.assign` casts the float32 copy back to bfloat16.
        arrays.append(array.astype("float32") if array.dtype.kind == "V" else array)
        return {"__array__": f"arr_{len(arrays) - 1}"}

    text = json.dumps({"format": FORMAT_VERSION} | snapshot, default=encode_array)
    with files.write_atomically(path) as temporary_path:
        np.savez(temporary_path, *arrays, allow_pickle=False, content=np.frombuffer(text.encode(), "uint8"))


def load_snapshot(path: Path) -> Snapshot:
    try:
        files.check_archive_size(path)
        with np.load(path, allow_pickle=False) as arrays:

            def decode_array(json_object: dict[str, Any]) -> object:
                return arrays[json_object["__array__"]] if "__array__" in json_object else json_object

            snapshot = json.loads(arrays["content"].tobytes(), object_hook=decode_array)
        format_version = snapshot["format"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise KerasregError(f"{path} is corrupt ({error}). Delete it to train from the start.") from error
    check_format_version(path, format_version, FORMAT_VERSION)
    return snapshot
