"""The losses and metrics that `compile` received."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.trainers.compile_utils import CompileMetrics

from kerasreg._backend import Nest, Tensor


def get_compiled_losses(
    model: keras.Model, targets: Nest, outputs: Nest
) -> list[tuple[tuple[str | int, ...], keras.Loss, float | None]]:
    """Return the output path, the loss object and the weight, or None, of each loss."""
    compiled_loss = model._compile_loss
    if compiled_loss is None:
        return []
    if not compiled_loss.built:
        compiled_loss.build(targets, outputs)
    return [(entry.path, entry.loss, entry.loss_weights) for entry in compiled_loss._flat_losses]


def get_compile_arguments(model: keras.Model) -> dict[str, Any]:
    """Return the arguments unserialized. `get_compile_config` would fail on a loss that cannot be serialized."""
    return dict(model._compile_config.config)


def get_loss_trackers(model: keras.Model) -> tuple[keras.Metric, list[keras.Metric]]:
    """Return the metric logged as `loss`, and the per-output loss metrics of a model with several losses."""
    return model._loss_tracker, model._compile_loss.metrics if model._compile_loss else []


def iterate_compiled_metrics(
    model: keras.Model, targets: Nest, outputs: Nest
) -> Iterator[tuple[int, keras.Metric, bool]]:
    """Yield the output index, the metric, and whether it takes sample weights, for each compiled metric."""
    compiled_metrics = model._compile_metrics
    if compiled_metrics is None:
        return
    if not compiled_metrics.built:
        compiled_metrics.build(targets, outputs)
    output_indices = keras.tree.pack_sequence_as(outputs, list(range(len(keras.tree.flatten(outputs)))))
    groups_by_weighting = {False: compiled_metrics._flat_metrics, True: compiled_metrics._flat_weighted_metrics}
    for is_weighted, groups in groups_by_weighting.items():
        for index, group in zip(compiled_metrics._flatten_y(output_indices), groups, strict=True):
            yield from ((index, metric, is_weighted) for metric in (group.metrics if group else []))


def get_wrapped_function(loss_or_metric: object) -> Callable[..., Tensor] | None:
    """Return the function that a loss or metric wraps, if any."""
    function = getattr(loss_or_metric, "fn", None) or getattr(loss_or_metric, "_fn", None)
    return get_wrapped_function(function) or function if function is not None else None


def get_loss_option(loss: keras.Loss, name: str, default: Any) -> Any:
    return getattr(loss, "_fn_kwargs", {}).get(name, getattr(loss, name, default))


@contextlib.contextmanager
def exclude_penalties(model: keras.Model) -> Iterator[None]:
    """Exclude the penalties from the loss of a plain Keras model's steps that are traced in this context."""
    vars(model)["_aggregate_additional_loss"] = lambda loss: keras.ops.zeros(())
    try:
        yield
    finally:
        del vars(model)["_aggregate_additional_loss"]


def get_logged_metrics(model: keras.Model) -> dict[str, keras.Metric]:
    """Return the built metrics of `model` by their keys in the training logs."""
    metrics_by_key = {}
    for metric in model.metrics:
        if not isinstance(metric, CompileMetrics):
            metrics_by_key[metric.name] = metric
        # Only `result` generates the keys, with output prefixes and with suffixes for duplicate names.
        elif metric.built and len(keys := metric.result()) == len(metric.metrics):
            metrics_by_key.update(zip(keys, metric.metrics, strict=True))
    return metrics_by_key


def get_declared_mode(metric: keras.Metric) -> str | None:
    """Return "min" or "max" if `metric` declares a direction to Keras's callbacks, otherwise None."""
    return {"down": "min", "up": "max"}.get(getattr(metric, "_direction", ""))


def is_loss_metric(metric: keras.Metric, model: keras.Model) -> bool:
    """Return whether `metric` wraps a `keras.Loss` or tracks the loss of one output of `model`."""
    trackers = getattr(getattr(model, "_compile_loss", None), "metrics", ())
    return metric in trackers or isinstance(getattr(metric, "_fn", None), keras.Loss)
