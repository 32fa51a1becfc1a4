"""Reading an untrusted file runs no code and uses bounded memory."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import keras
import numpy as np
import pytest

import kerasreg as kr
from kerasreg.callbacks import snapshots
from kerasreg_base.hashing import hash_file


class PicklePayload:
    """An object that creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_readers_reject_pickled_arrays_without_unpickling_them(tmp_path):
    payload = np.array([PicklePayload(tmp_path / "marker")])
    np.savez(tmp_path / "data.npz", x=payload, content=payload)
    for read in (kr.data.load, snapshots.load_snapshot):
        with pytest.raises(kr.KerasregError):
            read(tmp_path / "data.npz")
    assert not (tmp_path / "marker").exists()


def test_model_with_a_lambda_layer_is_rejected_despite_a_valid_hash(tmp_path):
    network = keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)])
    network.save(tmp_path / "model.keras")
    card = {"format": 1, "sha256": hash_file(tmp_path / "model.keras"), "class_names": [], "metrics": {}}
    (tmp_path / "card.json").write_text(json.dumps(card))
    kr.compression.save(network, tmp_path / "model.krz")
    for load in (lambda: kr.load_pretrained(tmp_path), lambda: kr.compression.load(tmp_path / "model.krz")):
        with pytest.raises(ValueError, match="Lambda"):
            load()


def write_oversized_files(directory):
    """Write small files whose headers declare very large contents."""
    with zipfile.ZipFile(directory / "bomb.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.filelist[0].file_size = 2**36
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(directory / "false_shape.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    np.savez_compressed(directory / "wide.npz", x=np.zeros((4, 1_000_001), "uint8"), y=[0, 1, 0, 1])
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 6, 0, 0, 0), b"IDAT"]
    body = b"".join(struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data)) for data in chunks)
    (directory / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    with (directory / "long.toml").open("wb") as stream:
        stream.truncate(2**32)
    (directory / "deep.toml").write_text("a = " + "[" * 100_000)


RESOURCE_LIMITED_SCRIPT = """
import resource, sys
from pathlib import Path
import kerasreg as kr
from kerasreg.data.model_inputs import read_input_batches
from kerasreg_base.recipe_files import read_recipe

used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 10,) * 2)
spec = kr.data.DataSpec.from_metadata((8, 8, 1), [])
readers = {".npz": kr.data.load, ".png": lambda path: list(read_input_batches([path], spec)), ".toml": read_recipe}
for name in sys.argv[1:]:
    try:
        readers[Path(name).suffix](Path(name))
    except kr.KerasregError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
def test_oversized_files_are_rejected_within_256_mib(tmp_path):
    write_oversized_files(tmp_path)
    expected_messages = {
        "bomb.npz": "would expand to 64.0 GiB",
        "false_shape.npz": "does not fit in memory",
        "wide.npz": "1,000,001 columns",
        "huge.png": "169,000,000 pixels",
        "long.toml": "limit of 16 MiB",
        "deep.toml": "not valid TOML",
    }
    command = [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, *expected_messages]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for line, message in zip(process.stdout.splitlines(), expected_messages.values(), strict=True):
        assert message in line
