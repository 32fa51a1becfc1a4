"""Private state of Keras's callbacks and of the epoch loop."""

import contextlib
from collections.abc import Callable, Iterator

import keras


@contextlib.contextmanager
def wrap_backup(
    backup: keras.callbacks.BackupAndRestore, wrapper: Callable[[Callable[[], None]], None]
) -> Iterator[None]:
    """Make `backup` call `wrapper(save_model)` instead of `save_model()`."""
    save_model = backup._save_model
    backup._save_model = lambda: wrapper(save_model)
    try:
        yield
    finally:
        del backup._save_model


def is_ema_swapped_in(callback: keras.callbacks.SwapEMAWeights) -> bool:
    return callback._ema_weights_in_model


def get_initial_epoch(model: keras.Model) -> int:
    """Return the number of completed epochs that a callback has restored."""
    return model._initial_epoch or 0


def set_initial_epoch(model: keras.Model, epoch: int | None) -> None:
    """Override the `initial_epoch` of `fit` from `on_train_begin`. None removes the override."""
    model._initial_epoch = epoch
