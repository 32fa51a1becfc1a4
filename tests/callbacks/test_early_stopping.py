import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, compute_mse_gradient, get_kernel, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, optimizers

import kerasreg as kr
from kerasreg.callbacks import EarlyStopping

NAN = float("nan")
X, Y = make_regression_data()


def simulate_fit(scores, training_losses=None, monitor="val_loss", **options):
    """Return the number of epochs trained with these `scores`, and the one-based epoch of the final weights."""
    model = build_linear_model([0.0])
    model.stop_training = False
    stopping = EarlyStopping(monitor, **options)
    stopping.set_model(model)
    stopping.on_train_begin()
    for epoch, score in enumerate(scores):
        model.set_weights([np.array([[epoch + 1.0]])])
        stopping.on_epoch_end(epoch, {monitor: score, "loss": training_losses[epoch] if training_losses else 1.0})
        if model.stop_training:
            break
    stopping.on_train_end()
    return epoch + 1, get_kernel(model)[0]


def test_s1_loss_excludes_a_large_penalty():
    x = np.ones((4, 4), "float32")
    model = compile_regularized(build_linear_model([1, 1, 1, 1]), [kr.L2(2500.0)], optimizers.SGD(0.0))
    assert model.evaluate(x, np.full(4, 4.0), verbose=0) == 0
    history = model.fit(x, np.full(4, 4.01), validation_data=(x, np.full(4, 4.01)), verbose=0).history
    assert history["loss"] == history["val_loss"] == [pytest.approx(1e-4, rel=1e-3)]
    assert history["l2"] == [1e4]


@pytest.mark.parametrize("is_plain", [False, True])
def test_s1_decreasing_penalty_does_not_mask_an_increasing_error(is_plain):
    x, y = np.ones((4, 1), "float32"), np.ones(4, "float32")
    dense = layers.Dense(1, None, False, "ones", kernel_regularizer=keras.regularizers.L2(5.0) if is_plain else None)
    model = keras.Sequential([keras.Input((1,)), dense])
    model = model if is_plain else kr.regularize(model, [kr.L2(5.0)])
    model.compile(optimizers.SGD(0.01), "mse")
    model.evaluate(x, y, verbose=0)
    history = model.fit(
        x, y, validation_data=(x, y), epochs=9, callbacks=[EarlyStopping(patience=2)], verbose=0
    ).history
    assert len(history["val_loss"]) == 3
    assert history["val_loss"][0] == pytest.approx(0.01, rel=1e-4)
    assert get_kernel(model) == pytest.approx(0.9)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(0.01 + is_plain * 5 * 0.81, rel=1e-4)


def test_s2_a_nan_score_is_never_the_best():
    assert simulate_fit([NAN, 3, 2, 1], patience=2) == (4, 4)
    assert simulate_fit([2, NAN, -np.inf, 1], patience=2) == (3, 1)


def test_s3_min_delta_affects_only_patience():
    assert simulate_fit([1, 0.99, 0.98, 0.97, 0.5], patience=3, min_delta=0.1) == (4, 4)


@pytest.mark.parametrize(
    ("monitor", "validation", "message"),
    [("val_los", (X, Y), "'val_los'.*loss, val_loss"), ("val_loss", None, "logged: loss. Pass validation data")],
)
def test_s4_unlogged_monitor_raises_in_the_first_epoch(monitor, validation, message):
    model = compile_regularized(build_linear_model(np.zeros(5)), [])
    with pytest.raises(kr.KerasregError, match=message):
        model.fit(X, Y, validation_data=validation, epochs=5, callbacks=[EarlyStopping(monitor)], verbose=0)
    assert model.optimizer.iterations == 2


@given(st.lists(st.one_of(st.just(NAN), st.integers(0, 9)), min_size=1, max_size=12), st.integers(1, 4))
def test_first_best_epoch_is_restored_after_patience_epochs(scores, patience):
    epoch_count, restored_epoch = simulate_fit(scores, patience=patience)
    logged_scores = np.array(scores[:epoch_count], float)
    best_epoch = 0 if np.isnan(logged_scores).all() else np.nanargmin(logged_scores) + 1
    assert restored_epoch == (best_epoch or epoch_count)
    assert epoch_count == min(len(scores), best_epoch + patience)


def test_mode_is_inferred_from_the_metric_object_not_its_name():
    model, stopping = build_linear_model(np.zeros(5)), EarlyStopping("val_error_code")
    model.compile("sgd", "mse", metrics=[keras.metrics.R2Score(name="error_code")], run_eagerly=True)
    scores = model.fit(X, Y, 64, 3, 0, [stopping], validation_data=(X, Y)).history["val_error_code"]
    assert stopping.best == max(scores) > min(scores)


def test_restore_best_weights_false_keeps_the_last_weights():
    assert simulate_fit([0.5, 0.7, 0.6], monitor="val_mine", mode="max", restore_best_weights=False) == (3, 3)


def test_start_from_epoch_skips_earlier_checks():
    assert simulate_fit([0.1, 0.7, 0.6, 0.9], start_from_epoch=1) == (4, 3)


def test_unknown_monitor_requires_mode():
    with pytest.raises(kr.KerasregError, match="Pass `mode`"):
        simulate_fit([1], monitor="val_accuracy")


def test_gl_criterion_stops_above_the_threshold():
    assert simulate_fit([2, 1, 1.04, 1.06, 0.5], criterion="GL") == (4, 2)


def test_up_criterion_stops_after_successive_increases():
    # Strips end at 1.2, 1.3, 1.1, 1.2 and 1.3.
    assert simulate_fit([1, 1.2, 9, 1.3, 9, 1.1, 9, 1.2, 9, 1.3, 0.1], criterion="UP", strip=2, threshold=2) == (10, 1)


def test_pq_criterion_stops_when_progress_slows():
    # GL is 10 in every strip, and the training progress is 500, 25 and 5.
    assert simulate_fit([1, *[1.1] * 7], [2, 1, 1.05, 1, 1.01, 1, 1, 1], criterion="PQ", strip=2) == (6, 1)


def run_gradient_descent(step_count, x=X, y=Y):
    weights = np.zeros(5)
    for _ in range(step_count):
        weights = weights - 0.1 * compute_mse_gradient(x, y, weights)
    return weights


def fit_with_best_step(best_step, stopping_options, batch_count, **arguments):
    """Train on identical batches, with a validation loss that is zero after `best_step` steps."""
    validation = (X, X @ run_gradient_descent(best_step))
    stopping = EarlyStopping(
        **stopping_options | ({"validation_data": validation} if "every" in stopping_options else {})
    )
    model = compile_regularized(build_linear_model(np.zeros(5)), [])
    x, y = np.tile(X, (batch_count, 1)), np.tile(Y, (batch_count, 1))
    history = model.fit(x, y, len(X), 20, 0, [stopping], validation_data=validation, shuffle=False, **arguments).history
    np.testing.assert_allclose(get_kernel(model), run_gradient_descent(best_step), atol=1e-5)
    return model, stopping, history


def test_patience_is_counted_in_steps():
    model, stopping, _ = fit_with_best_step(4, {"patience": 3, "unit": "steps"}, batch_count=2)
    assert (int(model.optimizer.iterations), stopping.best_step, stopping.best_epoch) == (8, 4, 1)


def test_checks_within_an_epoch_preserve_its_logs():
    model, stopping, history = fit_with_best_step(4, {"patience": 4, "unit": "steps", "every": 2}, batch_count=5)
    assert (int(model.optimizer.iterations), stopping.best_step) == (8, 4)
    assert history["loss"][0] == pytest.approx(
        np.mean([(X @ run_gradient_descent(step) - Y.ravel()) ** 2 for step in range(5)]), rel=1e-5
    )


def test_epochs_without_validation_are_skipped():
    model, _, _ = fit_with_best_step(4, {"patience": 2}, batch_count=1, validation_freq=2)
    assert model.optimizer.iterations == 8


def build_penalized_model():
    """Return a plain model, and data on which its data term is 1 and its penalty is 5."""
    dense = layers.Dense(1, None, False, "ones", kernel_regularizer=keras.regularizers.L2(5.0))
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(optimizers.SGD(0.0), "mse")
    return model, (np.ones((2, 1)), np.zeros(2))


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
def test_evaluate_includes_penalties_after_an_exception_in_fit(error_type):
    def raise_error(epoch, logs):
        raise error_type

    model, data = build_penalized_model()
    callbacks = [EarlyStopping(), keras.callbacks.LambdaCallback(on_epoch_end=raise_error)]
    with pytest.raises(error_type):
        model.fit(*data, validation_data=data, callbacks=callbacks, verbose=0)
    assert model.evaluate(*data, verbose=0) == 6


def test_two_instances_exclude_penalties_only_during_fit():
    model, data = build_penalized_model()
    callbacks = [EarlyStopping(), EarlyStopping(every=5, validation_data=data)]
    model.fit(*data, validation_data=data, callbacks=callbacks, verbose=0)
    assert [callback.best for callback in callbacks] == [1, 1]
    assert model.evaluate(*data, callbacks=callbacks, verbose=0) == 6


def compute_ema(step_count):
    average = run_gradient_descent(1)
    for step in range(2, step_count + 1):
        average = 0.6 * average + 0.4 * run_gradient_descent(step)
    return average


@pytest.mark.parametrize("case", ["plain", "every", "two", "swap_first", "swap_last", "swap_on_epoch", "multi"])
def test_best_optimizer_ema_is_restored(case):
    validation = (X, X @ compute_ema(3))
    stopping = EarlyStopping(patience=1, **{"every": 1, "validation_data": validation} if case == "every" else {})
    callbacks = [EarlyStopping(), stopping] if case == "two" else [stopping]
    if case.startswith("swap"):
        callbacks.insert(1 if case == "swap_last" else 0, keras.callbacks.SwapEMAWeights(case == "swap_on_epoch"))
    model, optimizer = build_linear_model(np.zeros(5)), optimizers.SGD(0.1, use_ema=True, ema_momentum=0.6)
    if case == "multi":
        optimizer = optimizers.MultiOptimizer(optimizers.OptimizerMap(optimizer))
    model.compile(optimizer, "mse", run_eagerly=True)
    model.fit(X, Y, 64, 9, 0, callbacks, validation_data=validation)
    np.testing.assert_allclose(get_kernel(model), compute_ema(3), atol=1e-5)


def test_optimizer_ema_is_restored_without_validation_data():
    model = compile_regularized(
        build_linear_model(np.zeros(5)), [], optimizers.SGD(0.1, use_ema=True, ema_momentum=0.6)
    )
    model.fit(X, Y, 64, 3, 0, [EarlyStopping("loss")])
    np.testing.assert_allclose(get_kernel(model), compute_ema(3), atol=1e-5)


def test_restored_ema_equals_the_final_weights_of_fit_under_a_proximal_penalty():
    kernels = []
    for callbacks in ([], [EarlyStopping("loss", mode="max", start_from_epoch=5)]):
        optimizer = optimizers.SGD(0.1, use_ema=True, ema_momentum=0.9)
        model = compile_regularized(build_linear_model(np.full(5, 0.5)), [kr.L1(1.0, where="out")], optimizer)
        model.fit(X, Y, 64, 6, 0, callbacks)
        kernels.append(get_kernel(model))
    assert 0 in kernels[0]
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_interrupted_validation_keeps_the_best_ema():
    def interrupt_third_validation(batch, logs):
        if model.optimizer.iterations == 3:
            raise KeyboardInterrupt

    optimizer = optimizers.SGD(0.1, use_ema=True, ema_momentum=0.6)
    model = compile_regularized(build_linear_model(np.zeros(5)), [], optimizer)
    callbacks = [EarlyStopping(), keras.callbacks.LambdaCallback(on_test_batch_end=interrupt_third_validation)]
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, 64, 9, 0, callbacks, validation_data=(X, Y))
    np.testing.assert_allclose(get_kernel(model), compute_ema(2), atol=1e-5)
