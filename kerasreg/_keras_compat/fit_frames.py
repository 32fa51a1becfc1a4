"""Access to the running `fit` of a plain Keras model. This is the only module that inspects stack frames.

Keras skips `on_train_end` after an exception, and the traceback keeps the local variables of `fit` alive, so neither
a callback nor a finalizer observes every exit from it. `sys.monitoring` reports every exit.
"""

import contextlib
import inspect
import sys
import threading
import traceback
from types import CodeType, FrameType
from typing import Any

import keras

_TOOL_NAME = "kerasreg"
# `sys.monitoring` does not reserve the IDs 3 and 4, so they are tried first.
_TOOL_IDS = (4, 3, 5, 2, 1, 0)
_lock = threading.Lock()
_exit_stacks: dict[FrameType, contextlib.ExitStack] = {}


def inspect_plain_fit(model: keras.Model) -> tuple[dict[str, Any], contextlib.ExitStack] | None:
    """Return the local variables of the running `fit` of `model`, and a stack that is closed when it exits."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_fit = frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals
        if is_fit and frame.f_locals.get("self") is model:
            with _lock:
                tool_id = _acquire_tool_id()
                sys.monitoring.set_local_events(tool_id, frame.f_code, sys.monitoring.events.PY_RETURN)
                # Before Python 3.15, this event cannot be limited to one code object.
                sys.monitoring.set_events(tool_id, sys.monitoring.events.PY_UNWIND)
                return dict(frame.f_locals), _exit_stacks.setdefault(frame, contextlib.ExitStack())
    return None


def _acquire_tool_id() -> int:
    for tool_id in _TOOL_IDS:
        if sys.monitoring.get_tool(tool_id) is None:
            sys.monitoring.use_tool_id(tool_id, _TOOL_NAME)
            for event in (sys.monitoring.events.PY_RETURN, sys.monitoring.events.PY_UNWIND):
                sys.monitoring.register_callback(tool_id, event, _handle_frame_exit)
        if sys.monitoring.get_tool(tool_id) == _TOOL_NAME:
            return tool_id
    raise RuntimeError("Cleanup after `fit` requires a `sys.monitoring` tool ID, but all six are in use.")


def _handle_frame_exit(code: CodeType, instruction_offset: int, result: object) -> None:
    if (exit_stack := _exit_stacks.pop(sys._getframe(1), None)) is None:
        return
    with exit_stack, _lock:
        if not _exit_stacks:
            sys.monitoring.set_events(_acquire_tool_id(), sys.monitoring.events.NO_EVENTS)
