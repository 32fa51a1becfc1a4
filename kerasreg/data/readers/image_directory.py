"""Directories of images with a subdirectory for each class."""

import statistics
from pathlib import Path

import natsort
import numpy as np

from kerasreg.data.dataset import RawDataset
from kerasreg.data.preprocessing.images import ImageTransform, list_image_files, read_image_header
from kerasreg.data.readers.registry import Reader, ReadOptions, check_path_without_targets, register_reader
from kerasreg.utils import lazy_arrays
from kerasreg.utils.splits import parse_split_name
from kerasreg_base.catalog import is_path
from kerasreg_base.errors import KerasregError, format_names, suggest_names

# Decoded images that exceed this size are stored in a temporary file.
MAX_BYTES_IN_MEMORY = 2**30
# Equal-sized images keep their size up to `_MAX_ORIGINAL_SIDE` pixels. Others shrink to at most `_MAX_RESIZED_SIDE`.
_MAX_ORIGINAL_SIDE, _MAX_RESIZED_SIDE = 128, 96


@register_reader
class ImageDirectoryReader(Reader):
    """The reader of `CLASS/...` and `SPLIT/CLASS/...` layouts. It matches any path that no other reader does."""

    priority = -2

    def matches(self, source: str) -> bool:
        return is_path(source)

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        directory = check_path_without_targets(source, options)
        if not directory.is_dir():
            raise KerasregError(
                f"{source} must be a directory or an .npz, .csv, .tsv, .conllu or IDX file. Save a spreadsheet as CSV."
            )
        if not (files := list_image_files(directory)):
            raise KerasregError(f"There are no image, CoNLL-U or IDX files in {directory}.")
        file_splits, file_classes = _parse_layout(directory, files)
        class_names = natsort.natsorted(set(file_classes))
        label_by_class_name = {name: index for index, name in enumerate(class_names)}
        labels = np.array([label_by_class_name[name] for name in file_classes])
        rows_by_split = {split: np.flatnonzero(np.array(file_splits) == split) for split in sorted(set(file_splits))}
        train_files = [files[index] for index in rows_by_split.get("train", ())]
        train_classes = [class_names[label] for label in np.unique(labels[rows_by_split.get("train", [])])]
        if train_files and (unseen_classes := sorted(set(class_names) - set(train_classes))):
            raise KerasregError(
                f"{directory} has no training images of {format_names(map(repr, unseen_classes), 5)}. "
                f"{suggest_names(unseen_classes[0], train_classes)}"
            )
        x = decode_images(files, _infer_transform(options.transform, train_files or files))
        splits = {
            split: (lazy_arrays.select_rows(x, rows) if len(rows_by_split) > 1 else x, labels[rows])
            for split, rows in rows_by_split.items()
        }
        return RawDataset(str(directory), splits, class_names)


def decode_images(files: list[Path], transform: ImageTransform) -> lazy_arrays.Array:
    """Decode the images into memory or, above `MAX_BYTES_IN_MEMORY`, into a temporary file."""
    assert transform.size and transform.channels
    shape = (*transform.size, transform.channels)
    if len(files) * np.prod(shape) > MAX_BYTES_IN_MEMORY:
        return lazy_arrays.DiskArray(map(transform.read_file, files), shape)
    return np.fromiter(map(transform.read_file, files), np.dtype(("uint8", shape)), len(files))


def _parse_layout(directory: Path, files: list[Path]) -> tuple[list[str], list[str]]:
    """Return the split and the class name of each file."""
    file_parts = [file.relative_to(directory).parts for file in files]
    subdirectories = {parts[0] for parts in file_parts if len(parts) > 1}
    split_by_name = {name: split for name in subdirectories if (split := parse_split_name(name))}
    # A class may itself be named "train".
    has_nested_files = any(len(parts) > 2 and parts[0] in split_by_name for parts in file_parts)
    has_splits = has_nested_files and len(split_by_name) >= min(2, len(subdirectories))
    if has_splits and (extra_directories := sorted(subdirectories - set(split_by_name))):
        raise KerasregError(
            f"{directory} has split directories, but also images in {format_names(extra_directories, 5)}."
        )
    class_depth = 1 if has_splits else 0
    if unclassified_files := [directory.joinpath(*parts) for parts in file_parts if len(parts) < class_depth + 2]:
        file_names = format_names(unclassified_files, 3)
        raise KerasregError(f"Each image must be in a subdirectory named after its class. Received: {file_names}")
    file_splits = [split_by_name[parts[0]] if has_splits else "train" for parts in file_parts]
    return file_splits, [parts[class_depth] for parts in file_parts]


def _infer_transform(transform: ImageTransform, files: list[Path]) -> ImageTransform:
    """Infer the size and the channel count from the images, where `transform` does not set them."""
    if transform.size and transform.channels:
        return transform
    sizes, channel_counts = zip(*map(read_image_header, files), strict=True)
    size = sizes[0]
    if len(set(sizes)) > 1 or max(size) > _MAX_ORIGINAL_SIDE:
        median_size = [statistics.median(sides) for sides in zip(*sizes, strict=True)]
        scale = min(_MAX_RESIZED_SIDE / max(median_size), 1)
        size = tuple(max(round(side * scale), 1) for side in median_size)
    return ImageTransform(transform.size or size, transform.channels or max(channel_counts))
