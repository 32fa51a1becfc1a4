import numpy as np
from helpers import create_sparse_loss

import kerasreg as kr
from kerasreg.tuning.default_space import create_default_space
from kerasreg.tuning.trainer import compile_trial_model


def list_default_techniques(network, loss, y):
    x = np.zeros((len(y), *network.input_shape[1:]), "float32")
    network.compile("adam", loss)
    model = compile_trial_model(network, [], x)
    return [entry["type"] for entry in create_default_space(model, model.runner.create_batch((x, y)))]


def test_default_space_of_an_image_classifier():
    names = list_default_techniques(kr.models.convnet((6, 6, 1), 2), create_sparse_loss(), np.zeros(2))
    assert names == ["Augment", "Dropout", "WeightDecay", "WeightAveraging", "LabelSmoothing"]


def test_default_space_of_a_linear_regressor():
    names = list_default_techniques(kr.models.mlp((4,), 2, hidden=()), "mse", np.zeros((2, 2)))
    assert names == ["Noise", "WeightDecay", "L1", "Mixup", "WeightAveraging"]
