"""Loading the unlabeled inputs of `mix`, and checking them against a `reference` sample of the labeled inputs."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from kerasreg._backend import Nest
from kerasreg.data.readers import unlabeled_files
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError, format_names

_CLIP_SAMPLE_ELEMENT_COUNT = 2**16


def align_columns(inputs: Nest, reference: Nest, description: str) -> Nest:
    """If both are DataFrames, return `inputs` with the columns of `reference`, in that order."""
    if not (hasattr(reference, "columns") and hasattr(inputs, "columns")):
        return inputs
    if missing_columns := [name for name in reference.columns if name not in inputs.columns]:
        column_names = format_names(map(repr, missing_columns), 5)
        raise KerasregError(f"{description} lacks the columns {column_names} of the labeled inputs.")
    return inputs[reference.columns]


def load_unlabeled(unlabeled: Nest, reference: Nest) -> Nest:
    """Return arrays for `unlabeled`, which is array-like or the path of a directory of images."""
    if isinstance(unlabeled, str | os.PathLike):
        images = unlabeled_files.read_images(Path(unlabeled), _get_image_shape(reference, unlabeled))
        return _match_pixel_range(images, reference)
    arrays = lazy_arrays.convert_structure(unlabeled, "`unlabeled`")
    check_compatible(keras.tree.map_structure(lazy_arrays.sample_rows, arrays), reference, "The unlabeled inputs")
    return arrays


def load_clips(clips: Nest, reference: Nest) -> list[Nest]:
    """Return an array of frames for each clip. A path may name a directory of clips."""
    clips = [clips] if isinstance(clips, str | os.PathLike) else clips
    if not isinstance(clips, Sequence | np.ndarray) or not len(clips):
        raise KerasregError("`clips` must be a list of one or more videos, or the path of a directory of them.")
    sources: list[Nest] = []
    for clip in clips:
        sources += unlabeled_files.find_clips(Path(clip)) if isinstance(clip, str | os.PathLike) else [clip]
    paths = [source for source in sources if isinstance(source, Path)]
    decoded_clips = iter(unlabeled_files.read_clips(paths, _get_image_shape(reference, paths[0])) if paths else ())
    return [
        _match_pixel_range(next(decoded_clips), reference)
        if isinstance(source, Path)
        else _convert_clip(source, index, reference)
        for index, source in enumerate(sources)
    ]


def _convert_clip(clip: Nest, index: int, reference: Nest) -> Nest:
    description = f"The frames of clip {index}"
    if isinstance(clip, list | tuple) and len(shapes := {np.shape(frame) for frame in clip}) > 1:
        raise KerasregError(f"{description} differ in size: {sorted(shapes)}")
    frames = lazy_arrays.convert_to_array(clip)
    unlabeled_files.check_frame_count(len(frames) if frames.shape else 0, f"Clip {index}")
    sample = lazy_arrays.sample_rows(frames, _CLIP_SAMPLE_ELEMENT_COUNT)
    check_compatible(sample, reference, description, "A single video must also be in a list.")
    return frames


def check_compatible(inputs: Nest, reference: Nest, description: str, hint: str = "") -> None:
    """Raise if `inputs` differ from `reference` in shape or pixel range, and warn if their scales differ."""
    shapes, expected_shapes = (
        str(keras.tree.map_structure(lambda x: str(x.shape[1:]), sample)).replace("'", "")
        for sample in (inputs, reference)
    )
    if shapes != expected_shapes:
        raise KerasregError(
            f"{description} must have the labeled inputs' shape {expected_shapes}. Received: {shapes}. {hint}".strip()
        )
    for array, labeled_array in zip(keras.tree.flatten(inputs), keras.tree.flatten(reference), strict=True):
        if array.dtype.kind == "f" and np.isfinite(labeled_array).all() and not np.isfinite(array).all():
            raise KerasregError(f"{description} contain NaN or infinity.")
        if array.ndim == 4 and (_is_rescaled_image(array, labeled_array) or _is_rescaled_image(labeled_array, array)):
            raise KerasregError(
                f"{description} have a maximum of {np.abs(array).max():g}, and the labeled inputs of "
                f"{np.abs(labeled_array).max():g}. Use the same pixel range for both."
            )
        if array.dtype.kind in "iuf" and _differ_in_scale(array, labeled_array):
            ranges = [f"{sample.min():.3g} to {sample.max():.3g}" for sample in (array, labeled_array)]
            message = f"{description} range from {ranges[0]}, and the labeled inputs from {ranges[1]}."
            warnings.warn(f"{message} Are they scaled alike?", stacklevel=2)


def _is_rescaled_image(images: np.ndarray, other_images: np.ndarray) -> bool:
    """Return whether only `images` are floats in [0, 1]. Integers are excluded, since they may be dark images."""
    return images.dtype.kind == "f" and 0 < np.abs(images).max() <= 1 and np.abs(other_images).max() > 100


def _differ_in_scale(*arrays: np.ndarray) -> bool:
    """Return whether only one of the two `arrays` is centered, or their median magnitudes differ more than tenfold."""
    negative_fractions = sorted(np.mean(array < 0) for array in arrays)
    magnitudes = sorted(np.median(np.abs(array[array != 0])) if array.any() else 0 for array in arrays)
    return bool((not negative_fractions[0] and negative_fractions[1] > 0.25) or magnitudes[1] > 10 * magnitudes[0] > 0)


def _get_image_shape(reference: Nest, path: str | os.PathLike[str]) -> tuple[int, ...]:
    if keras.tree.is_nested(reference) or reference.ndim != 4 or reference.shape[-1] > 4:
        raise KerasregError(f"{path} is read as images, so `x` must be images shaped (count, height, width, channels).")
    if reference.min() < 0 or reference.max() > 255:
        raise KerasregError(
            f"{path} yields raw pixels, so `x` must be in 0-255 or 0-1; normalize inside the model. "
            f"Received: values from {reference.min():g} to {reference.max():g}"
        )
    return reference.shape[1:]


def _match_pixel_range(pixels: Nest, reference: np.ndarray) -> Nest:
    is_unit_range = reference.dtype.kind == "f" and reference.max() <= 1
    return lazy_arrays.ConcatenatedArray([pixels], 1 / 255) if is_unit_range else pixels
