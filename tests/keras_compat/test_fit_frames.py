import sys

import numpy as np
import pytest
from helpers import build_linear_model
from keras.callbacks import LambdaCallback

from kerasreg.core.fit_context import get_fit_context

ONES = np.ones((2, 1), "float32")


def build_plain_model(loss="mse", **options):
    model = build_linear_model([1.0])
    model.compile("sgd", loss, run_eagerly=True, **options)
    return model


def fit_with_cleanup(model, cleanup, *callbacks):
    register_cleanup = LambdaCallback(on_train_begin=lambda logs: get_fit_context(model).exit_stack.callback(cleanup))
    model.fit(ONES, ONES, validation_data=(ONES, ONES), callbacks=[register_cleanup, *callbacks], verbose=0)


def test_cleanup_runs_once_after_on_train_end():
    events = []
    record_end = LambdaCallback(on_train_end=lambda logs: events.append("end"))
    fit_with_cleanup(build_plain_model(), lambda: events.append("cleanup"), record_end)
    assert events == ["end", "cleanup"]


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("hook", ["on_train_begin", "on_train_batch_end", "on_epoch_end", "on_train_end", "loss"])
def test_cleanup_runs_while_the_traceback_is_referenced(hook, error_type):
    def raise_error(*args, **kwargs):
        raise error_type

    def compute_loss(targets, predictions):
        return raise_error() if hook == "loss" and model.history else predictions

    events, model = [], build_plain_model(compute_loss)
    model.history = None
    with pytest.raises(error_type) as exception_info:
        fit_with_cleanup(model, lambda: events.append("cleanup"), LambdaCallback(**{hook: raise_error}))
    assert (events, exception_info.type) == (["cleanup"], error_type)


def test_nested_fit_runs_only_its_own_cleanup():
    events = []

    def fit_inner_model(epoch, logs):
        fit_with_cleanup(build_plain_model(), lambda: events.append("inner"))
        events.append("between")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_with_cleanup(
            build_plain_model(), lambda: events.append("outer"), LambdaCallback(on_epoch_end=fit_inner_model)
        )
    assert events == ["inner", "between", "outer"]


def test_global_events_are_not_monitored_after_fit():
    fit_with_cleanup(build_plain_model(), lambda: None)
    tool_ids = [tool_id for tool_id in range(6) if sys.monitoring.get_tool(tool_id) == "kerasreg"]
    assert [sys.monitoring.get_events(tool_id) for tool_id in tool_ids] == [0]


def test_fit_context_is_none_outside_fit():
    assert get_fit_context(build_plain_model()) is None
