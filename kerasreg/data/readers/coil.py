"""The two COIL-100 protocols of Mobahi, Collobert and Weston (2009). Each object has 72 views of a full rotation."""

from dataclasses import replace

import natsort
import numpy as np

from kerasreg.data.dataset import Dataset, RawDataset, create_dataset
from kerasreg.data.readers import named_dataset
from kerasreg.data.readers.registry import Reader, ReadOptions, register_reader
from kerasreg.utils.splits import split_rows
from kerasreg_base.errors import KerasregError

# The objects that are classified, and the objects in the videos.
PROTOCOLS = {"coil100/100objects": (slice(100), slice(100)), "coil100/30objects": (slice(30), slice(30, 100))}
_DEGREES_BETWEEN_LABELS = 90


@register_reader
class CoilReader(Reader):
    """The reader of the names in `PROTOCOLS`."""

    def matches(self, source: str) -> bool:
        return source in PROTOCOLS

    def read(self, source: str, options: ReadOptions) -> RawDataset:
        raise KerasregError(f"{source} can only evaluate the models that were trained on it. Use 'coil100'.")

    def load(self, source: str, options: ReadOptions) -> Dataset:
        """Label four views of each object, and split the other 68 into validation and test."""
        raw_data = named_dataset.read_with_cache("coil100", "object_id", options.transform)
        images, labels = raw_data.splits["train"]
        _, angles = named_dataset.read_with_cache("coil100", "angle", options.transform).splits["train"]
        objects = np.array(natsort.index_natsorted(raw_data.class_names))
        classified_objects, video_objects = (objects[subset] for subset in PROTOCOLS[source])
        y = np.argsort(objects)[labels]
        is_labeled, is_classified = angles % _DEGREES_BETWEEN_LABELS == 0, np.isin(labels, classified_objects)
        holdout_rows = np.flatnonzero(is_classified & ~is_labeled)
        holdout_rows = holdout_rows[np.lexsort((angles[holdout_rows], y[holdout_rows]))]
        partition = split_rows(y[holdout_rows], options.validation, options.seed)
        test, validation = (holdout_rows[rows] for rows in partition)
        rows_by_split = {"train": np.flatnonzero(is_classified & is_labeled), "validation": validation, "test": test}
        splits = {name: (images[rows], y[rows]) for name, rows in rows_by_split.items()}
        class_names = [raw_data.class_names[label] for label in classified_objects]
        raw_data = RawDataset(source, splits, class_names, raw_data.credit)
        clips = [images[labels == label][np.argsort(angles[labels == label])] for label in video_objects]
        return replace(create_dataset(raw_data, "classification", {}, options.seed), clips=clips)
