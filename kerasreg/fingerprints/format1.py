"""The fingerprint entries that format 1 computed differently: its digests cover only arrays."""

from collections.abc import Sequence

import keras
import numpy as np

from kerasreg._backend import Nest
from kerasreg.core.fit_context import FitContext
from kerasreg.data.batch_sources import ArrayBatches, MixedBatches
from kerasreg.fingerprints.training_runs import Fingerprint, fingerprint_configs, get_callback_name
from kerasreg.utils.lazy_arrays import ConcatenatedArray, DiskArray, LazyArray, RowSubset, sample_rows
from kerasreg_base.hashing import hash_chunks

# The class names that format 1 stored.
_CALLBACK_NAMES = {"WeightAveraging": "_UseAverage", "StepLimit": "_StopAfter", "RunHistory": "_History"}
_ARRAY_NAMES: dict[type, str] = {DiskArray: "OnDisk", RowSubset: "Subset", ConcatenatedArray: "Joined"}


def fingerprint_format1_fit(context: FitContext, callbacks: Sequence[keras.callbacks.Callback]) -> Fingerprint:
    """Return the model, the data and the `callbacks` of a running `fit`, as format 1 stored them."""
    model, arguments = context.model, context.arguments
    validation_data = keras.tree.flatten(arguments["validation_data"])
    # A regularized model replaced lazy validation data with a `PyDataset` of this class name.
    is_lazy = isinstance(validation_data[0], LazyArray) and hasattr(model, "network")
    # Format 1 described only the `network` attribute, even of a plain model.
    configs = fingerprint_configs(model, getattr(model, "network", model), getattr(model, "techniques", []))
    return configs | {
        "inputs": _hash_structure(_sample_inputs(arguments["x"])),
        "targets": _hash_structure(arguments["y"]),
        "sample weights": _hash_structure(arguments["sample_weight"]),
        "validation data": hash_chunks([repr(("Batches",))]) if is_lazy else _hash_structure(validation_data),
        "list of callbacks": str([_CALLBACK_NAMES.get(name, name) for name in map(get_callback_name, callbacks)]),
    }


def _sample_inputs(x: Nest) -> Nest:
    if isinstance(x, ArrayBatches):
        return [sample_rows(x.arrays[0]), *x.arrays[1:]] if isinstance(x.arrays[0], LazyArray) else x.arrays
    if isinstance(x, MixedBatches):
        first_batch_inputs = next(x.iterate_epoch(0))[0] if x.arrays else {}
        seeded_groups = [first_batch_inputs.get(name) for name, stream in x.groups.items() if stream.is_seeded]
        return [np.array([x.steps or 0]), x.arrays, seeded_groups]
    return x


def _hash_structure(data: Nest) -> str:
    return hash_chunks([repr(tuple(map(_describe_leaf, keras.tree.flatten(data))))])


def _describe_leaf(leaf: object) -> str:
    if not hasattr(leaf, "__array__"):
        return _ARRAY_NAMES.get(type(leaf), type(leaf).__name__)
    array = np.asarray(leaf)
    array = np.ascontiguousarray(array.astype(str) if array.dtype == object else array)
    return f"{array.shape}{hash_chunks([array.reshape(-1).view('uint8').data])}"
