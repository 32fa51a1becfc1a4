"""`kr.regularize`, and the Keras model that it returns."""

import functools
import inspect
import os
import random
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple, Self

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, Tensor, backend
from kerasreg._backend.protocol import Logs
from kerasreg.core.mixed_inputs import split_mixed_inputs
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import create_specs, get_input_specs
from kerasreg.training import binding, fit_inputs, logs, preprocessing, serialization, weights_file
from kerasreg.training.fit import run_fit
from kerasreg.training.step import StepRunner
from kerasreg_base.errors import KerasregError


def regularize(
    network: keras.Model, techniques: Technique | Iterable[Technique] = (), fast: bool = False
) -> "Regularized":
    """Apply regularization techniques to a Keras model.

    Args:
        network: A Sequential, Functional or subclassed model. Only training modifies it.
        techniques: A technique or a list of them, such as `[kr.L2(1e-4), kr.Dropout(0.3)]`.
        fast: Whether to train large layers in bfloat16 on CPUs that support it. Weights and predictions stay float32.

    Returns:
        A model that shares the network's weights. Call `compile` and `fit` on it as usual.

    Raises:
        KerasregError: If a technique would have no effect or conflicts with another, or if `network` overrides a
            training method such as `train_step`.

    Example:
        >>> network = kr.models.mlp((20,), 3)
        >>> model = kr.regularize(network, [kr.L2(1e-4), kr.Dropout(0.3)])
        >>> model.placements()["dropout"]
        ['dense1', 'dense2']
    """
    model = Regularized(network, techniques, fast=fast)
    binding.check_overrides(network, model.techniques)
    if (specs := get_input_specs(network)) is not None:
        model.bind(specs)
    return model


class Counters(NamedTuple):
    """The numbers of steps and of epochs that a model has trained for, over all calls of `fit`."""

    step: keras.Variable
    epoch: keras.Variable


@keras.saving.register_keras_serializable("kerasreg")
class Regularized(compat.TrainerOverrides, keras.Model):
    """A `keras.Model` that trains a network with techniques. Create one with `kr.regularize`.

    `loss` and `val_loss` are the data loss alone. Each penalty is logged under its technique's name.

    Attributes:
        network: The wrapped model. It has the trained weights, and loads without kerasreg.
        techniques: This model's copies of the techniques, in the original order.
        fast: Whether to use bfloat16 where the CPU and the scale of the inputs allow it.

    Example:
        >>> model = kr.regularize(kr.models.mlp((20,), 3), [kr.L2(1e-4)])
        >>> list(model.penalties())
        ['l2']
    """

    counters: Counters
    technique_callbacks: list[keras.callbacks.Callback]
    _runner: StepRunner | None

    def __init__(
        self,
        network: keras.Model,
        techniques: Technique | Iterable[Technique] = (),
        seed: int | None = None,
        name: str | None = None,
        dtype: str | None = None,
        fast: bool = False,
    ) -> None:
        binding.check_network(network)
        name, dtype = name or f"regularized_{network.name}", dtype or network.dtype_policy
        super().__init__(name=name, dtype=dtype, autocast=False)
        self.network, self.fast = network, fast
        self.techniques = binding.copy_techniques(techniques)
        # Keras layers also draw their seeds from `random`, which `keras.utils.set_random_seed` seeds.
        self.seed = random.randint(1, 10**9) if seed is None else seed
        self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.penalty_logs = logs.PenaltyLogs(technique.name for technique in self.techniques)
        create_counter = functools.partial(keras.Variable, "zeros", shape=(), dtype="int32", trainable=False)
        counters = Counters(create_counter(name="step"), create_counter(name="epoch"))
        compat.set_untracked(self, counters=counters, technique_callbacks=[], _runner=None)
        for technique in self.techniques:
            for hyperparameter in technique.hyperparameters.values():
                hyperparameter.add_listeners(self._sync_variables, self.retrace)

    def penalties(self) -> dict[str, float]:
        """Return the current value of each penalty that depends on the weights alone, by name."""
        return {name: float(value) for name, value in self._compute_weight_penalties().items()}

    def placements(self) -> dict[str, list[str]]:
        """Return the names of the layers that each technique acts on, by the technique's name.

        Raises:
            KerasregError: If the network is not built yet.
        """
        return {technique.name: technique.get_target_names() for technique in self.runner.model.techniques}

    def summary(self, *args: Any, print_fn: Callable[[str], object] | None = None, **kwargs: Any) -> None:
        """Print the network's summary, followed by the layers that each technique acts on."""
        self.network.summary(*args, print_fn=print_fn, **kwargs)
        for line in self.format_placements():
            (print_fn or print)(line)

    def format_placements(self) -> list[str]:
        placements = zip(self.techniques, self.placements().values(), strict=True)
        return [f" {technique.name}: {technique!r} on {', '.join(names)}" for technique, names in placements]

    # Binding

    @property
    def runner(self) -> StepRunner:
        if self._runner is None:
            raise KerasregError(f"The network {self.network.name!r} is not built yet. Call or fit the model first.")
        return self._runner

    def bind(self, inputs: Nest, validate: bool = True) -> StepRunner:
        """Build the network for inputs like `inputs` and bind the techniques to it, unless they are already bound."""
        if self._runner is None:
            runner = StepRunner(self, binding.bind_techniques(self, create_specs(split_mixed_inputs(inputs)[0])))
            if validate:
                runner.validate_techniques()
            compat.set_untracked(self, _runner=runner)
            self.built = True
        return self.runner

    def project_weights(self) -> None:
        """Restore the techniques' exact zeros and constraints, after an average has replaced the weights."""
        for technique in self.runner.techniques:
            technique.project_weights(self.runner.create_context())

    def retrace(self) -> None:
        backend.clear_traces()
        for phase in ("train", "test", "predict"):
            if getattr(self, f"{phase}_function") is not None:
                getattr(self, f"make_{phase}_function")(force=True)

    # Overrides of `keras.Model`

    def build(self, input_shape: Nest) -> None:
        self.bind(keras.tree.map_shape_structure(keras.KerasTensor, input_shape))

    def __call__(self, inputs: Nest, *args: Any, **kwargs: Any) -> Nest:
        self.bind(inputs)
        return super().__call__(split_mixed_inputs(inputs)[0], *args, **kwargs)

    def call(self, inputs: Nest, training: bool | None = False) -> Nest:
        return self.bind(inputs).compute_outputs(inputs, bool(training))

    def compute_output_spec(self, inputs: Nest, training: bool | None = False) -> Nest:
        return self.network.compute_output_spec(inputs)

    def train_step(self, *arguments: Nest) -> Nest:
        return backend.run_step(self, self._bind_batch(arguments[-1]).train_step, arguments)

    def test_step(self, *arguments: Nest) -> Nest:
        return backend.run_step(self, self._bind_batch(arguments[-1]).test_step, arguments)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does. Arrays are reshuffled each epoch, and `x` may come from `kr.data.mix`."""
        return run_fit(self, super().fit, _bind_arguments(super().fit, args, kwargs))

    def evaluate(self, *args: Any, **kwargs: Any) -> Nest:
        """Evaluate as `keras.Model.evaluate` does. The result includes the penalties only with `return_dict=True`."""
        # A callback that evaluates during an epoch must use the same weights as validation.
        for callback in self.technique_callbacks:
            callback.on_test_begin()
        arguments = _bind_arguments(super().evaluate, args, kwargs)
        if not compat.is_validation_call(arguments):
            data = fit_inputs.get_data_arguments(arguments)
            data = fit_inputs.adapt_evaluation_data(self, data, arguments["batch_size"], arguments["steps"])
            arguments.update(zip(fit_inputs.DATA_ARGUMENTS, data, strict=True))
        with self.penalty_logs.enter_test_phase():
            return super().evaluate(**arguments)

    def predict(self, x: Nest, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Nest:
        if self._should_delegate_prediction():
            return self.network.predict(x, batch_size, *args, **kwargs)
        x = fit_inputs.adapt_prediction_data(self.network, x, batch_size)
        return super().predict(x, batch_size, *args, **kwargs)

    def train_on_batch(self, x: Nest, y: Nest = None, sample_weight: Nest = None, *args: Any, **kwargs: Any) -> Nest:
        batch = preprocessing.preprocess_eagerly(self.network, (x, y, sample_weight))
        return super().train_on_batch(*batch, *args, **kwargs)

    def test_on_batch(self, x: Nest, y: Nest = None, sample_weight: Nest = None, *args: Any, **kwargs: Any) -> Nest:
        batch = preprocessing.preprocess_eagerly(self.network, (x, y, sample_weight))
        with self.penalty_logs.enter_test_phase():
            return super().test_on_batch(*batch, *args, **kwargs)

    def predict_on_batch(self, x: Nest) -> Nest:
        if self._should_delegate_prediction():
            return self.network.predict_on_batch(x)
        return super().predict_on_batch(preprocessing.preprocess_eagerly(self.network, (x, None, None))[0])

    @property
    def losses(self) -> list[Tensor]:
        penalties = self._compute_weight_penalties()
        return super().losses + [value for name, value in penalties.items() if name != logs.NETWORK_REGULARIZERS]

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *self.penalty_logs.means.values()]

    @property
    def metrics_names(self) -> list[str]:
        return [name for name in super().metrics_names if name not in self.penalty_names]

    @property
    def penalty_names(self) -> set[str]:
        return set(self.penalty_logs.means)

    @property
    def output_names(self) -> list[str]:
        return self.network.output_names

    @property
    def variables(self) -> list[keras.Variable]:
        # Steps do not modify the epoch counter.
        return [*super().variables, self.counters.step]

    def get_metrics_result(self) -> Logs:
        return self.penalty_logs.remove_inactive(super().get_metrics_result() | logs.compute_total_loss(self))

    def get_layer(self, name: str | None = None, index: int | None = None) -> keras.Layer:
        return self.network.get_layer(name, index)

    def export(self, filepath: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Export the plain network or, if a technique changes predictions, this model."""
        if not any(technique.changes_inference for technique in self.techniques):
            return self.network.export(filepath, *args, **kwargs)
        kwargs.setdefault("input_signature", [create_specs(self.runner.model_info.input_specs)])
        return super().export(filepath, *args, **kwargs)

    def save_weights(self, filepath: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save as `keras.Model.save_weights` does. A local `.weights.h5` file also loads into the plain network."""
        super().save_weights(filepath, *args, **kwargs)
        weights_file.link_network_weights(filepath, self.network)

    def load_weights(self, filepath: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Load as `keras.Model.load_weights` does. A local `.weights.h5` file may also be the plain network's."""
        weights_file.load_weights(self, filepath, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return serialization.serialize_model(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Mapping[str, object] | None = None) -> Self:
        return serialization.deserialize_model(cls, config, custom_objects)

    def get_build_config(self) -> None:
        """Return None, since `from_config` builds the model."""

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        serialization.save_seeds_and_counters(self, store)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        serialization.load_seeds_and_counters(self, store)

    def _bind_batch(self, data: Nest) -> StepRunner:
        return self.bind(keras.utils.unpack_x_y_sample_weight(data)[0])

    def _compute_weight_penalties(self) -> Logs:
        return self.runner.compute_weight_penalties(self.runner.create_context())[1] if self._runner else {}

    def _should_delegate_prediction(self) -> bool:
        self._sync_variables()
        return bool(binding.find_overrides(self.network, binding.PREDICTION_METHODS))

    def _sync_variables(self) -> None:
        backend.sync_variables(self)


def _bind_arguments(method: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call by name, with defaults."""
    bound_arguments = inspect.signature(method).bind(*args, **kwargs)
    bound_arguments.apply_defaults()
    extra_arguments = bound_arguments.arguments.pop("kwargs", {})
    return bound_arguments.arguments | extra_arguments
