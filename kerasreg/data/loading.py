"""The entry point that loads a dataset in any registered format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerasreg.data import label_subsampling, model_inputs
from kerasreg.data.dataset import Dataset
from kerasreg.data.preprocessing import images
from kerasreg.data.preprocessing.registry import Preprocessor
from kerasreg.data.readers import unlabeled_files
from kerasreg.data.readers.registry import ReadOptions, find_reader
from kerasreg.utils import lazy_arrays
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_count, check_number

_TASK_CHOICES = ("auto", "classification", "regression")

type PathLike = str | os.PathLike[str]


def load(
    source: PathLike,
    target: str | Sequence[str] | None = None,
    *,
    validation: float = 0.1,
    test: float = 0.2,
    seed: int = 0,
    task: str = "auto",
    size: int | None = None,
    grey: bool = False,
    ignore: Sequence[str] = (),
    window: int = 5,
    labels_per_class: int | None = None,
    labeled: float | Mapping[str, float] | None = None,
    unlabeled: PathLike | Sequence[PathLike] | bool | None = None,
    videos: PathLike | Sequence[PathLike] | None = None,
    preprocessing: Preprocessor | None = None,
) -> Dataset:
    """Load a dataset from a file, a directory or a dataset name.

    Splits that the source lacks are held out from its training data. They are stratified, seeded and disjoint.

    Args:
        source: "fashion_sample" (bundled); the path of a directory of images, of IDX or CoNLL-U files, of a
            CSV or TSV table, or of an .npz file; or the name of an image dataset in TensorFlow Datasets,
            which is downloaded if necessary.
        target: The column, feature or array that contains the targets, or a list of them for several tasks.
        validation: The fraction of the training data to hold out, if the source has no validation split.
        test: The fraction to hold out, if the source has no test split.
        seed: The seed of the splits and of label subsampling.
        task: "classification", "regression", or "auto" to infer it from the targets.
        size: The height and width to which images are resized.
        grey: Whether to convert images to one channel.
        ignore: The columns of a table to exclude.
        window: For text, the number of words in each input.
        labels_per_class: The number of training labels to keep in each class. The other examples move to
            `Dataset.unlabeled`.
        labeled: Alternatively, the fraction of the training labels to keep (of the sentences, for text), or a
            dictionary of fractions by task.
        unlabeled: One or more paths of additional unlabeled examples of the same modality. True only moves the
            examples with missing targets to `Dataset.unlabeled`. False always leaves `Dataset.unlabeled` as None.
        videos: One or more paths of videos, of directories of frames, or of directories of those, for
            `Dataset.clips`.
        preprocessing: A fitted vocabulary or table encoding, to use instead of fitting a new one.

    Returns:
        A `Dataset`.

    Raises:
        KerasregError: If an argument is invalid, or the source is missing, malformed or ambiguous.

    Example:
        >>> data = kr.data.load("fashion_sample")
        >>> data.train[0].shape, data.class_names[1]
        ((5000, 28, 28, 1), 'Trouser')
    """
    check_choice("`task`", task, _TASK_CHOICES)
    check_number("`test`", test, below=1, positive=True)
    check_number("`validation`", validation, below=1, positive=True)
    check_number("`size`", size or 0, at_most=images.MAX_IMAGE_SIZE)
    image_size = None if size is None else (check_count("`size`", size),) * 2
    source, targets = os.fspath(source), to_list(target)
    if len(set(targets)) < len(targets):
        raise KerasregError(f"`target` must not contain duplicates. Received: {targets}")
    unlabeled_paths = [] if isinstance(unlabeled, bool) else [Path(path).expanduser() for path in to_list(unlabeled)]
    drops_labels = labels_per_class is not None or labeled is not None
    keeps_unlabeled = bool(unlabeled) or (drops_labels and unlabeled is not False)

    reader = find_reader(source)
    if ignore and not reader.has_columns:
        raise KerasregError(f"`ignore` requires a CSV or TSV source. Received: {source}")
    if reader.subsamples_labels and (labels_per_class or videos):
        raise KerasregError("Text supports neither `labels_per_class` nor `videos`. Use `labeled` to subsample labels.")
    options = ReadOptions(
        targets=targets,
        task=task,
        validation=validation,
        test=test,
        seed=seed,
        transform=images.ImageTransform(image_size, 1 if grey else None),
        ignore=to_list(ignore),
        window=window,
        labeled=labeled,
        unlabeled_paths=unlabeled_paths if keeps_unlabeled else None,
        preprocessor=preprocessing,
    )
    data = reader.load(source, options)
    if reader.subsamples_labels:
        return data

    if drops_labels:
        data = label_subsampling.subsample_labels(data, labels_per_class, labeled, seed)
    if drops_labels or unlabeled:
        data = label_subsampling.separate_unlabeled_rows(data)
    if keeps_unlabeled:
        unlabeled_arrays = [model_inputs.read_unlabeled(path, data.spec) for path in unlabeled_paths]
        data = replace(data, unlabeled=lazy_arrays.concatenate_rows([data.unlabeled, *unlabeled_arrays]))
    else:
        data = replace(data, unlabeled=None)
    if clip_paths := [clip for path in to_list(videos) for clip in unlabeled_files.find_clips(Path(path))]:
        image_shape = model_inputs.get_image_shape(data.input_spec, clip_paths[0])
        data = replace(data, clips=unlabeled_files.read_clips(clip_paths, image_shape))
    return data


def to_list(value: Any) -> list[Any]:
    """Return an argument that is None, one string or path, or a sequence of them, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str | os.PathLike) else list(value)
