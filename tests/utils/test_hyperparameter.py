import keras

import kerasreg as kr


def test_schedule_of_a_positive_hyperparameter_does_not_reach_zero():
    technique = kr.MaxNorm(keras.optimizers.schedules.PolynomialDecay(1.0, 10, 0.0))
    assert 0 < float(technique.get_hyperparameter("limit", 10)) < 1e-6
