import keras
import numpy as np
import pytest

import kerasreg as kr
from kerasreg.core.state import load_state_dict, state_dict

X = np.ones((4, 2), "float32")


class ModelWithNetworkAttribute(keras.Model):
    def __init__(self, head_activation=None):
        super().__init__()
        self.network = keras.Sequential([keras.layers.Dense(3)])
        self.head = keras.layers.Dense(2, head_activation)

    def call(self, x):
        return self.head(self.network(x))


def fit_with_resume(model, directory, epochs):
    model(X)
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(X, X, epochs=epochs, callbacks=[kr.callbacks.Resume(directory)], verbose=0)


def test_resume_compares_all_layers_of_a_plain_model_with_a_network_attribute(tmp_path):
    fit_with_resume(ModelWithNetworkAttribute(), tmp_path, epochs=1)
    with pytest.raises(kr.KerasregError, match="network"):
        fit_with_resume(ModelWithNetworkAttribute("tanh"), tmp_path, epochs=2)


def test_load_state_dict_rejects_an_unknown_key():
    model = kr.regularize(kr.models.mlp((2,), 2), [kr.L2(0.1)])
    with pytest.raises(kr.KerasregError, match="velocity"):
        load_state_dict(model, state_dict(model) | {"velocity": []})
