import numpy as np
import pytest

import kerasreg as kr
from kerasreg.data.dataset import RawDataset
from kerasreg.data.readers import named_dataset


@pytest.mark.parametrize(
    ("protocol", "class_count", "video_objects"), [("100objects", 100, range(100)), ("30objects", 30, range(30, 100))]
)
def test_protocol_selects_labeled_views_and_video_objects(protocol, class_count, video_objects, monkeypatch):
    # Each input is (object index, view index). Class names are in lexicographic order, and rows are shuffled.
    class_names = sorted(f"obj{number + 1}" for number in range(100))
    objects, views = np.divmod(np.random.default_rng(0).permutation(7200), 72)
    inputs = np.stack([objects, views], axis=1)
    targets = {"object_id": np.array([class_names.index(f"obj{index + 1}") for index in objects]), "angle": 5 * views}

    def read_fake_dataset(name, target, transform):
        return RawDataset(name, {"train": (inputs, targets[target])}, class_names)

    monkeypatch.setattr(named_dataset, "read_with_cache", read_fake_dataset)
    data = kr.data.load(f"coil100/{protocol}", validation=0.25)
    assert data.class_names == [f"obj{number + 1}" for number in range(class_count)]
    assert all((x[:, 0] == y).all() for x, y in data.splits.values())
    assert sorted(data.train[0][:, 1]) == sorted([0, 18, 36, 54] * class_count)
    assert len(np.unique(np.concatenate([x for x, _ in data.splits.values()]), axis=0)) == 72 * class_count
    assert [clip.tolist() for clip in data.clips] == [[[index, view] for view in range(72)] for index in video_objects]
