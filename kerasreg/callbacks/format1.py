"""Migration of format-1 resume states, which store the private attribute names of kerasreg's callbacks."""

from collections.abc import Mapping, Sequence

import keras

from kerasreg.callbacks.callback_state import CallbackState, get_callback_state, list_state_attributes
from kerasreg.callbacks.snapshots import Snapshot
from kerasreg.core.state import migrate_format1_state
from kerasreg.utils.state_dicts import check_state_keys

# For each `stored_name`, the key of `state_dict` that replaces each format-1 attribute.
_STATE_KEYS = {
    "EarlyStopping": {
        **{name: name for name in ("best", "best_weights", "best_epoch", "best_step", "stopped_epoch")},
        "_epoch": "epoch",
        "_step": "step",
        "_errors": "errors",
        "_training_errors": "training_errors",
        "_logged": "epoch_logs",
        "_epochs_checked": "checked_epochs",
        "_mark": "reference_error",
        "_mark_time": "reference_time",
        "_has_stopped": "has_stopped",
    },
    "WeightAveraging": {"_trained": "unaveraged_weights", "_has_begun": "has_started"},
    "StepLimit": {"_left": "remaining_steps"},
    "RunHistory": {"rows": "rows", "seconds": "seconds", "processor_seconds": "cpu_seconds"},
}


def has_format1_state(callback: keras.callbacks.Callback) -> bool:
    """Return whether format 1 stored the state of `callback`. It did not call a custom callback's `state_dict`."""
    return bool(_get_state_keys(callback) or list_state_attributes(callback))


def migrate_state(state: Snapshot, model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]) -> Snapshot:
    """Return a format-1 `state` with the format-2 entries for the model, the data adapter and the `callbacks`."""
    check_state_keys("Resume", state, ("format", "epochs", "stopped", "fingerprints", "variables", "callbacks"))
    model_attributes, adapter_attributes, *callback_attributes = state["callbacks"]
    stored_callbacks = filter(has_format1_state, callbacks)
    attributes_by_id = dict(zip(map(id, stored_callbacks), callback_attributes, strict=True))
    return {name: value for name, value in state.items() if name != "variables"} | {
        "random_split": True,
        "model": migrate_format1_state(model, state["variables"], model_attributes.get("_epochs_ordered", 0)),
        "adapter_epoch": adapter_attributes["epoch"],
        "callbacks": [_migrate_callback(callback, attributes_by_id.get(id(callback), {})) for callback in callbacks],
    }


def _migrate_callback(callback: keras.callbacks.Callback, attributes: Mapping[str, object]) -> CallbackState:
    state, key_map = get_callback_state(callback), _get_state_keys(callback)
    state["attributes"] = {name: value for name, value in attributes.items() if name not in key_map}
    if key_map:
        state["state_dict"] = {key_map[name]: value for name, value in attributes.items() if name in key_map}
    return state


def _get_state_keys(callback: keras.callbacks.Callback) -> Mapping[str, str]:
    return _STATE_KEYS.get(getattr(callback, "stored_name", ""), {})
