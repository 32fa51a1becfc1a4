"""The `.weights.h5` file of a regularized model, which also loads into the plain network.

The root group holds the network's weights in Keras's layout. The group `regularized` holds the file that Keras
writes for the wrapper, and shares the network's arrays through hard links.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras

from kerasreg import _keras_compat as compat
from kerasreg_base.errors import KerasregError

_WRAPPER_GROUP = "regularized"


def _is_local_weights_file(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith(".weights.h5") and os.path.isfile(path)


def link_network_weights(path: str | os.PathLike[str], network: keras.Model) -> None:
    """Rearrange the file that Keras wrote for a wrapper of `network`. An already rearranged file is unchanged."""
    if not _is_local_weights_file(path):
        return
    with h5py.File(path, "r+") as file:
        if "vars/seeds" not in file:
            return
        for name in list(file):
            file.move(name, f"{_WRAPPER_GROUP}/{name}")
        for name, group in file[f"{_WRAPPER_GROUP}/layers/{compat.get_saved_layer_name(network)}"].items():
            file[name] = group


def load_weights(model: keras.Model, path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
    """Load a wrapper's file, with or without the `regularized` group, or a plain network's file into `model`."""
    if not _is_local_weights_file(path):
        keras.Model.load_weights(model, path, *args, **kwargs)
        return
    with h5py.File(path) as file, tempfile.TemporaryDirectory() as directory:
        if _WRAPPER_GROUP not in file:
            keras.Model.load_weights(model if "vars/seeds" in file else model.network, path, *args, **kwargs)
            return
        wrapper_path = Path(directory, "wrapper.weights.h5")
        with h5py.File(wrapper_path, "w") as wrapper_file:
            for name, group in file[_WRAPPER_GROUP].items():
                file.copy(group, wrapper_file, name)
        try:
            keras.Model.load_weights(model, wrapper_path, *args, **kwargs)
        except ValueError as error:
            raise KerasregError(
                f"{path} does not match this model's network, techniques or optimizer. To load only the network's "
                f"weights, call `model.network.load_weights`. {error}"
            ) from error
