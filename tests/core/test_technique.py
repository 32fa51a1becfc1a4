"""The `Technique` base class: arguments, bound copies and required hooks."""

import gc

import keras
import numpy as np
import pytest
from helpers import build_linear_model, compile_regularized, save_and_reload
from keras import layers

import kerasreg as kr

ONES = np.ones((2, 1), "float32")


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: kr.L2(-1), "L2's `strength` must be a number at least 0. Received: -1"),
        (lambda: kr.L1(float("nan")), "Received: nan"),
        (lambda: kr.Dropout(1), "below 1"),
        (lambda: kr.Dropout("0.5"), "must be a number"),
        (lambda: kr.Dropout(keras.optimizers.schedules.CosineDecay(2.0, 5)), "first value"),
        (lambda: kr.MaxNorm(0), "above 0"),
        (lambda: kr.Dropout(kind="gausian"), "Did you mean 'gaussian'"),
        (lambda: kr.L2(where=3), "`where` must be"),
        (lambda: kr.L2(where=[]), "`where` must be"),
        (lambda: setattr(kr.Dropout(), "rate", 1.5), "below 1"),
        (lambda: kr.regularize(kr.models.mlp((2,), 2), [kr.L2]), "objects such as"),
        (lambda: kr.regularize(kr.models.mlp((2,), 2), [kr.L2(name="a"), kr.L1(name="a")]), "'a' more than once"),
        (lambda: kr.regularize(layers.Dense(2), []), "must be a keras.Model"),
        (lambda: kr.regularize(kr.regularize(kr.models.mlp((2,), 2))), "already regularized"),
    ],
)
def test_invalid_argument_error_states_the_cause(operation, message):
    with pytest.raises(kr.KerasregError, match=message):
        operation()


def test_bound_returns_the_copy_of_the_first_model():
    technique = kr.L2()
    models = [kr.regularize(build_linear_model([1.0]), [technique]) for _ in range(2)]
    assert technique.bound is models[0].techniques[0]


def test_bound_of_a_bound_copy_is_the_copy():
    copy = kr.L2().create_bound_copy()
    assert copy.bound is copy


def test_bound_skips_a_deleted_copy():
    technique = kr.L2()
    copies = [technique.create_bound_copy() for _ in range(2)]
    del copies[0]
    gc.collect()
    assert technique.bound is copies[0]


def test_bound_without_a_model_raises():
    with pytest.raises(kr.KerasregError, match=r"Pass it to kr\.regularize"):
        _ = kr.L2().bound


def test_bound_of_a_loaded_technique_is_the_technique(tmp_path):
    (technique,) = save_and_reload(kr.regularize(build_linear_model([1.0]), [kr.L2()]), tmp_path).techniques
    assert technique.bound is technique


def test_assignment_propagates_to_all_bound_copies():
    technique = kr.L2(0.1)
    copies = [technique.create_bound_copy() for _ in range(2)]
    technique.strength = 0.5
    assert [copy.strength for copy in copies] == [0.5, 0.5]


@pytest.mark.parametrize("base", [kr.Technique, kr.KernelTechnique])
@pytest.mark.parametrize("method_name", ["weight_penalty", "validate", "compute_proximal_penalty", "project_weights"])
def test_regularize_rejects_a_subclass_without_an_effective_hook(base, method_name):
    subclass = type("NoOpTechnique", (base,), {method_name: lambda self, argument: None})
    with pytest.raises(kr.KerasregError, match=r"NoOpTechnique would do nothing.*compute_weight_penalty"):
        kr.regularize(build_linear_model([1.0]), [subclass()])


def test_regularize_accepts_an_inherited_hook():
    subclass = type("Derived", (kr.L2,), {})
    assert kr.regularize(build_linear_model([2.0]), [subclass(0.5)]).penalties() == {"derived": 2.0}


@pytest.mark.parametrize("is_bound", [False, True])
def test_assigning_a_misspelled_attribute_suggests_the_argument(is_bound):
    technique = kr.regularize(build_linear_model([1.0]), [kr.L2()]).techniques[0] if is_bound else kr.L2()
    with pytest.raises(kr.KerasregError, match="Did you mean 'strength'"):
        technique.strenght = 0.5


def test_get_hyperparameter_suggests_a_valid_name():
    with pytest.raises(kr.KerasregError, match="Did you mean 'rate'"):
        kr.Dropout().get_hyperparameter("rte")


@pytest.mark.parametrize("hook", ["compute_batch_penalty", "compute_weight_penalty"])
def test_penalty_that_is_not_a_scalar_is_rejected(hook):
    technique_class = type("VectorPenalty", (kr.Technique,), {hook: lambda self, _: keras.ops.ones((2,))})
    model = compile_regularized(build_linear_model([1.0]), [technique_class()])
    with pytest.raises(kr.KerasregError, match=r"VectorPenalty must return a scalar.*\(2,\)"):
        model.train_on_batch(ONES, ONES)


def test_auxiliary_forward_pass_is_rejected_in_evaluation():
    class SecondPass(kr.Technique):
        def compute_batch_penalty(self, forward_pass):
            return keras.ops.sum(forward_pass.run_auxiliary_forward(forward_pass.batch.structure).outputs)

    with pytest.raises(kr.KerasregError, match="requires a training step"):
        compile_regularized(build_linear_model([1.0]), [SecondPass()]).test_on_batch(ONES, ONES)
