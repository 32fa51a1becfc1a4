import numpy as np

import kerasreg as kr
from kerasreg.data.dataset import RawDataset
from kerasreg.data.readers import registry


def test_registered_reader_is_used_by_load(monkeypatch):
    monkeypatch.setattr(registry, "_READERS", list(registry._READERS))

    @registry.register_reader
    class ParityReader(registry.Reader):
        def matches(self, source):
            return source.endswith(".parity")

        def read(self, source, options):
            return RawDataset(source, {"train": (np.arange(50.0)[:, None], np.arange(50) % 2)}, ["even", "odd"])

    data = kr.data.load("numbers.parity", labels_per_class=3)
    assert (data.class_names, len(data.train[0]), len(data.unlabeled)) == (["even", "odd"], 6, 30)
