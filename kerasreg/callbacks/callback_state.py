"""The state of callbacks, as `Resume` saves and restores it."""

from collections.abc import Mapping
from typing import TypedDict

from keras import callbacks

from kerasreg.utils.state_dicts import check_state_keys

_KERAS_ATTRIBUTES = {
    callbacks.History: ("epoch", "history"),
    callbacks.EarlyStopping: ("best", "best_epoch", "best_weights", "stopped_epoch", "wait"),
    callbacks.ModelCheckpoint: ("best",),
    callbacks.ReduceLROnPlateau: ("best", "cooldown_counter", "wait"),
}


class CallbackState(TypedDict, total=False):
    """The attributes that a callback or its Keras base class declares as state, and its `state_dict()` if any."""

    attributes: Mapping[str, object]
    state_dict: Mapping[str, object]


def is_stateful(callback: callbacks.Callback) -> bool:
    return _has_state_dict(callback) or bool(list_state_attributes(callback))


def list_state_attributes(callback: callbacks.Callback) -> tuple[str, ...]:
    keras_names = next((names for cls, names in _KERAS_ATTRIBUTES.items() if isinstance(callback, cls)), ())
    return (*keras_names, *getattr(callback, "resumed_attributes", ()))


def get_callback_state(callback: callbacks.Callback) -> CallbackState:
    state = CallbackState(attributes={name: getattr(callback, name, None) for name in list_state_attributes(callback)})
    if _has_state_dict(callback):
        state["state_dict"] = callback.state_dict()
    return state


def set_callback_state(callback: callbacks.Callback, state: CallbackState) -> None:
    check_state_keys(type(callback).__name__, state, get_callback_state(callback))
    check_state_keys(type(callback).__name__, state["attributes"], list_state_attributes(callback))
    for name, value in state["attributes"].items():
        setattr(callback, name, value)
    if _has_state_dict(callback):
        callback.load_state_dict(state["state_dict"])


def _has_state_dict(callback: callbacks.Callback) -> bool:
    return hasattr(callback, "state_dict") and hasattr(callback, "load_state_dict")
