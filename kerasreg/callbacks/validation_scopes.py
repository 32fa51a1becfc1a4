"""Context managers under which early stopping validates the data term of the loss and the EMA weights."""

import contextlib
from collections.abc import Iterator, Sequence

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import backend


@contextlib.contextmanager
def use_data_term_as_loss(model: keras.Model) -> Iterator[None]:
    """Make `evaluate` of a plain model report the loss without penalties, as a regularized model does."""
    model.make_test_function()
    original_function = model.test_function
    backend.clear_traces()
    model.make_test_function(force=True)
    untraced_function = model.test_function

    def test_without_penalties(*args: object) -> object:
        with compat.exclude_penalties(model):
            return untraced_function(*args)

    vars(test_without_penalties)["excludes_penalties"] = True
    model.test_function = test_without_penalties
    try:
        yield
    finally:
        backend.clear_traces()
        model.test_function = original_function


def has_penalties_in_loss(model: keras.Model) -> bool:
    """Return whether the loss that `evaluate` reports is the sum of a data term and penalties."""
    excludes_penalties = compat.is_regularized(model) or hasattr(model.test_function, "excludes_penalties")
    return not excludes_penalties and model.loss is not None and bool(model.losses)


@contextlib.contextmanager
def use_ema_weights(model: keras.Model, swap_callbacks: Sequence[keras.callbacks.SwapEMAWeights]) -> Iterator[None]:
    """Assign the weights with which `fit` would end if the optimizer has `use_ema=True`."""
    if not (compat.uses_ema(getattr(model, "optimizer", None)) and int(model.optimizer.iterations)):
        yield
        return
    original_weights = model.get_weights()
    if not any(map(compat.is_ema_swapped_in, swap_callbacks)):
        model.optimizer.finalize_variable_values(model.trainable_weights)
    if compat.is_regularized(model):
        model.project_weights()
    yield
    # Skipped on an exception, since an interrupted `fit` restores the best weights instead.
    model.set_weights(original_weights)
