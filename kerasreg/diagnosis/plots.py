"""Plots, returned as PNG bytes. Labels that come from the user are never parsed as mathtext."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from kerasreg.diagnosis.predictions import SamplePredictions

_MAX_SCATTER_POINTS = 2000
_REFERENCE_STYLE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


def plot_learning_curve(history: Mapping[str, Sequence[float]], name: str, best_epoch: int | None) -> bytes:
    """Plot the training and validation values of the metric `name` by epoch."""
    axes = _create_axes()
    for key, label in ((name, "training, with noise enabled"), (f"val_{name}", "validation")):
        if values := history.get(key):
            # With `validation_freq`, there are fewer validation values than epochs.
            epochs = np.arange(1, len(values) + 1) * (len(history[name]) // len(values) or 1)
            axes.plot(epochs, values, marker="." if len(values) < 60 else None, label=label)
    if best_epoch:
        axes.axvline(best_epoch, label="best epoch", **_REFERENCE_STYLE)
    axes.set_title(name, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _render_axes(axes, "epoch")


def plot_calibration(predictions: SamplePredictions) -> bytes:
    """Plot a reliability diagram for classification, or targets against predictions for regression."""
    axes = _create_axes()
    if predictions.is_classification:
        confidence, accuracy, counts = predictions.compute_calibration_curve()
        axes.plot([0, 1], [0, 1], label="calibrated", **_REFERENCE_STYLE)
        axes.plot(confidence, accuracy, linewidth=1)
        axes.scatter(confidence, accuracy, s=10 + 200 * counts / counts.sum(), label="validation; area is the count")
        return _render_axes(axes, "confidence", "accuracy")
    indices = np.random.default_rng(0).permutation(len(predictions.targets))[:_MAX_SCATTER_POINTS]
    values = predictions.values[indices, 0]
    axes.axline((values.mean(),) * 2, slope=1, label="calibrated", **_REFERENCE_STYLE)
    axes.scatter(values, predictions.targets[indices], s=6, alpha=0.5, label="validation")
    return _render_axes(axes, "prediction", "target")


def plot_trials(trials: Sequence[Mapping[str, Any]], baseline_score: float, monitor: str, mode: str) -> bytes:
    """Plot the score of each trial, and the running minimum or maximum according to `mode`."""
    axes = _create_axes((6.4, 3.6))
    for state, marker in (("complete", "o"), ("pruned", "x")):
        if points := [(trial["number"], trial["score"]) for trial in trials if trial["state"] == state]:
            axes.plot(*zip(*points, strict=True), marker, markersize=4, label=state)
    scores = {trial["number"]: trial["score"] for trial in trials if trial["state"] == "complete"}
    best_scores = (np.minimum if mode == "min" else np.maximum).accumulate(list(scores.values()))
    axes.step(list(scores), best_scores, where="post", color="black", linewidth=1, label="best so far")
    axes.axhline(baseline_score, label="baseline", **_REFERENCE_STYLE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _render_axes(axes, "trial", monitor)


def plot_intervals(rows: Sequence[Sequence[Any]]) -> bytes:
    """Plot one panel per metric, from rows of `(metric, recipe name, validation estimate, test estimate)`."""
    metrics = list(dict.fromkeys(row[0] for row in rows))
    figure = Figure(figsize=(7.2, 0.45 * len(rows) + 1.1 * len(metrics)), dpi=160, layout="constrained")
    for metric, axes in zip(metrics, figure.subplots(len(metrics), squeeze=False)[:, 0], strict=True):
        _, recipe_names, validation, test = zip(*(row for row in rows if row[0] == metric), strict=True)
        positions = np.arange(len(recipe_names))
        for estimates, label, offset in ((validation, "validation", -0.12), (test, "test", 0.12)):
            means, margins = np.transpose([(estimate.mean, estimate.margin) for estimate in estimates])
            axes.errorbar(means, positions + offset, xerr=np.nan_to_num(margins), fmt="o", capsize=3, label=label)
        axes.set_yticks(positions, [name[:48] for name in recipe_names], parse_math=False)
        axes.set_ylim(len(recipe_names) - 0.5, -0.5)
        axes.set_xlabel(f"{metric}, mean and 95% interval", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside upper right", ncols=2)
    return _encode_figure(figure)


def encode_image(pixels: np.ndarray) -> bytes:
    """Encode an array of shape `(height, width, channels)`, rescaled to the range [0, 255]."""
    pixels = np.nan_to_num(pixels.astype("float32"))
    pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    image = Image.fromarray(np.rint(255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype("uint8"))
    image.thumbnail((512, 512))
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def create_mosaic(filters: np.ndarray, column_count: int = 16) -> np.ndarray:
    """Tile filters of shape `(count, height, width, channels)`, each scaled to [-1, 1], with borders of value 1."""
    filters = filters / np.maximum(np.abs(filters).max(axis=(1, 2, 3), keepdims=True), 1e-30)
    column_count = min(column_count, len(filters))
    row_count = math.ceil(len(filters) / column_count)
    tiles = np.pad(filters, ((0, row_count * column_count - len(filters)), (0, 1), (0, 1), (0, 0)), constant_values=1)
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, row_count)])[:-1, :-1]


def _create_axes(size: tuple[float, float] = (4.8, 3.2)) -> Axes:
    return Figure(figsize=size, dpi=160, layout="constrained").subplots()


def _render_axes(axes: Axes, x_label: str, y_label: str = "") -> bytes:
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return _encode_figure(cast(Figure, axes.figure))


def _encode_figure(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
