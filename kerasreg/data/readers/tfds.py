"""Image datasets from TensorFlow Datasets."""

import contextlib
import os
import re
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from kerasreg.data.dataset import CREDITS, SPLIT_NAMES, RawDataset, Split
from kerasreg.data.preprocessing.images import ImageTransform
from kerasreg_base.errors import KerasregError, format_names, suggest_names

# Datasets whose supervised key is not the conventional target.
_DEFAULT_TARGETS = {"coil100": "object_id"}
_READ_BATCH_SIZE = 1024
_TIMEOUT_SECONDS = 5.0


def read_dataset(
    name: str, target: str | None, transform: ImageTransform, extra_suggestions: Sequence[str]
) -> tuple[RawDataset, Path]:
    """Return the dataset `name[/config][:version]`, downloading it if necessary, and the path of its info file."""
    builder = _create_builder(name, extra_suggestions)
    features = builder.info.features
    image_key, label_key = _select_feature_keys(builder, target)
    if None in features[image_key].shape[:2] and not transform.size:
        raise KerasregError(f"The images of {name} differ in size. Choose one with `size`.")
    if not builder.is_prepared():
        _download_dataset(builder)
    available_splits = builder.info.splits
    if not (split_names := [split for split in SPLIT_NAMES if split in available_splits]):
        raise KerasregError(f"{name} has no split 'train' or 'test'. Received: {format_names(available_splits)}")
    splits = {split: _read_split(builder, split, image_key, label_key, transform) for split in split_names}
    # Some datasets publish their test images without the labels.
    splits = {split: (x, y) for split, (x, y) in splits.items() if split == "train" or (y != -1).any()}
    class_names = list(getattr(features[label_key], "names", []))
    credit = CREDITS.get(builder.name, f"{builder.name}; its authors and terms are at {builder.info.homepage}")
    return RawDataset(name, splits, class_names, credit), Path(builder.data_dir, "dataset_info.json")


def _create_builder(name: str, extra_suggestions: Sequence[str]) -> tfds.core.DatasetBuilder:
    # Community datasets are excluded, since listing them contacts a server.
    registered_names = tfds.list_builders(with_community_datasets=False)
    match = re.fullmatch(r"(\w+)(/[\w.-]+)?(:[\d.*]+)?", name)
    if not match or match[1] not in registered_names:
        suggestion = suggest_names(name, [*extra_suggestions, *registered_names], 6)
        raise KerasregError(f"Unknown dataset {name!r}. {suggestion}")
    try:
        # TFDS itself reads TFDS_DATA_DIR only when it is imported.
        return tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR") or None)
    except (ValueError, AssertionError) as error:
        raise KerasregError(f"Cannot open the dataset {name!r}: {str(error).splitlines()[0]}") from error


def _download_dataset(builder: tfds.core.DatasetBuilder) -> None:
    try:
        # TFDS has no timeout, so check first that the server responds.
        if url := next(iter(builder.url_infos or ()), None):
            with contextlib.suppress(urllib.error.HTTPError):
                urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=_TIMEOUT_SECONDS).close()
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:
        raise KerasregError(
            f"Cannot download {builder.name} ({type(error).__name__}: {str(error)[:300]}). Set TFDS_DATA_DIR to a "
            "prepared copy, or use an .npz file or the bundled 'fashion_sample'."
        ) from error


def _select_feature_keys(builder: tfds.core.DatasetBuilder, target: str | None) -> tuple[str, str]:
    features = builder.info.features
    features = dict(features.items()) if isinstance(features, tfds.features.FeaturesDict) else {}
    image_keys = [key for key, spec in features.items() if isinstance(spec, tfds.features.Image)]
    label_keys = [key for key, spec in features.items() if isinstance(spec, tfds.features.Tensor) and spec.shape == ()]
    if not image_keys or not label_keys:
        raise KerasregError(f"{builder.name} is not a dataset of labeled images. Features: {format_names(features)}.")
    supervised_keys = [key for key in builder.info.supervised_keys or () if isinstance(key, str)]
    default_key = next((key for key in [*supervised_keys, "label"] if key in label_keys), None)
    label_key = target or _DEFAULT_TARGETS.get(builder.name) or default_key
    if label_key is None or label_key not in label_keys:
        reason = f"has no label {label_key!r}" if label_key else "requires a `target`"
        raise KerasregError(f"{builder.name} {reason}. {suggest_names(label_key, label_keys)}")
    return next(key for key in [*supervised_keys, *image_keys] if key in image_keys), label_key


def _read_split(
    builder: tfds.core.DatasetBuilder, split: str, image_key: str, label_key: str, transform: ImageTransform
) -> Split:
    examples = builder.as_dataset(split=split, read_config=tfds.ReadConfig(try_autocache=False))
    pairs = examples.map(lambda example: (example[image_key], example[label_key]))
    batch_size = 1 if None in builder.info.features[image_key].shape else _READ_BATCH_SIZE
    batches = [(transform.transform_batch(x, builder.name), y) for x, y in pairs.batch(batch_size).as_numpy_iterator()]
    x, y = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    return x, y.astype(bytes) if y.dtype == object else y
