import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, compute_mse_gradient, get_kernel, make_regression_data
from technique_helpers import INITIAL_KERNEL

import kerasreg as kr

X, Y = make_regression_data()


@pytest.mark.parametrize("norm", ["inf", "l2"])
def test_adversarial_step_matches_numpy_relative_to_the_input_stddev(norm):
    x = X * np.array([1, 2, 0.1, 1, 3], "float32")
    residuals = x @ INITIAL_KERNEL - Y.ravel()
    input_gradient = residuals[:, None] * INITIAL_KERNEL * x.std(axis=0)
    gradient_rms = np.sqrt((input_gradient**2).mean(axis=1, keepdims=True))
    direction = np.sign(input_gradient) if norm == "inf" else input_gradient / gradient_rms
    adversarial_x = x + 0.2 * x.std(axis=0) * direction
    model = compile_regularized(build_linear_model(INITIAL_KERNEL), [kr.Adversarial(0.2, strength=0.25, norm=norm)])
    logs = model.train_on_batch(x, Y, return_dict=True)
    adversarial_gradient = compute_mse_gradient(adversarial_x, Y, INITIAL_KERNEL)
    gradient = 0.75 * compute_mse_gradient(x, Y, INITIAL_KERNEL) + 0.25 * adversarial_gradient
    np.testing.assert_allclose(get_kernel(model), INITIAL_KERNEL - 0.1 * gradient, atol=1e-5)
    assert logs["loss"] == pytest.approx(np.mean(residuals**2), rel=1e-5)
    adversarial_loss = np.mean((adversarial_x @ INITIAL_KERNEL - Y.ravel()) ** 2)
    assert logs["adversarial"] == pytest.approx(0.25 * (adversarial_loss - logs["loss"]), rel=1e-4)


def test_adversarial_requires_a_loss():
    model = compile_regularized(build_linear_model(INITIAL_KERNEL), [kr.Adversarial()], loss=None)
    with pytest.raises(kr.KerasregError, match="Adversarial requires a loss and targets"):
        model.train_on_batch(X, Y)
