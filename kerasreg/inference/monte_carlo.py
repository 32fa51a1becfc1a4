"""Monte Carlo prediction: the mean and standard deviation of stochastic forward passes."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import keras
from keras import activations, ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, Tensor, backend
from kerasreg.core.batch import Batch
from kerasreg.core.forward import ForwardPass, StepContext
from kerasreg.core.heads import create_heads
from kerasreg.graph import interception
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import is_builtin, is_normalization, list_layers
from kerasreg.layers import RandomAffine
from kerasreg.training import fit_inputs, preprocessing
from kerasreg.training.regularized import Regularized
from kerasreg.utils.random import StatelessSeedGenerator, get_seed_states, offset_key
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_count

# Maps the ids of a layer and of its arguments and variables to its output and to those arguments and variables.
type _CallCache = dict[tuple[int, ...], tuple[Tensor, list[object]]]

_SAMPLE_KEY_STRIDE = 2_750_159


class MonteCarloPrediction(NamedTuple):
    """The result of `kr.mc_predict`.

    Attributes:
        mean: The mean over the samples, as arrays in the structure of the model's outputs.
        spread: The standard deviation over the samples, in the same structure.
    """

    mean: Nest
    spread: Nest


def mc_predict(
    model: keras.Model,
    x: Nest,
    samples: int = 50,
    batch_size: int = 128,
    activation: str | None = "auto",
    seed: int = 0,
) -> MonteCarloPrediction:
    """Predict `samples` times with dropout and other noise enabled, without changing the model.

    Batch normalization uses its moving statistics, and image augmentation is disabled.

    Args:
        model: A regularized model, or a plain Keras model with random layers.
        x: Input data, in any form that `predict` accepts.
        samples: The number of stochastic forward passes.
        batch_size: The batch size, if `x` consists of arrays.
        activation: The activation to apply to each sample before averaging: `"softmax"`, `"sigmoid"` or `None`.
            `"auto"` infers it from a compiled loss with `from_logits=True` or, if the model is not compiled,
            applies a softmax to an output named `logits`.
        seed: The random seed of the samples.

    Returns:
        A named tuple `(mean, spread)` of the mean and the standard deviation over the samples, both in the
            structure of the model's outputs.

    Raises:
        KerasregError: If the model has no random layer or technique, or if `samples` or `activation` is invalid.

    Example:
        >>> model = kr.regularize(kr.models.mlp((20,), 3), [kr.Dropout(0.5)])
        >>> mean, spread = kr.mc_predict(model, keras.ops.ones((4, 20)), samples=10)
        >>> mean.shape, round(float(mean[0].sum()), 4)
        ((4, 3), 1.0)
    """
    check_count("`samples`", samples)
    check_choice("`activation`", activation, ("auto", "softmax", "sigmoid", None))
    network = model.network if isinstance(model, Regularized) else model
    if preprocessing.has_preprocessor(network):
        x = preprocessing.preprocess_data(network, [x], batch_size)
    x, inputs = fit_inputs.peek_first_batch(x)
    sampler = _Sampler(model, inputs, samples, activation, seed)
    x = fit_inputs.adapt_prediction_data(sampler, x, batch_size)
    return MonteCarloPrediction(*sampler.predict(x, batch_size=batch_size, verbose=0))


class _Sampler(keras.Model):
    """A model that outputs the mean and the standard deviation of `sample_count` forward passes of `model`."""

    inference_layers: list[keras.Layer]
    seed_states: list[keras.Variable]

    def __init__(self, model: keras.Model, inputs: Nest, sample_count: int, activation: str | None, seed: int) -> None:
        super().__init__(name="sampler", dtype="float32", autocast=False)
        self.sample_count = sample_count
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.regularized = model if isinstance(model, Regularized) else Regularized(model, seed=0)
        self.runner = self.regularized.bind(inputs)
        network = self.regularized.network
        self.activations = _get_activations(model, network, self.runner.model_info.get_output_specs(inputs), activation)
        inference_layers = list(filter(_requires_inference_mode, list_layers(network)))
        unused_state_ids = {id(state) for layer in inference_layers for state in get_seed_states(layer)}
        seed_states = [state for state in get_seed_states(network) if id(state) not in unused_state_ids]
        if not seed_states and not any(technique.is_stochastic for technique in self.regularized.techniques):
            raise KerasregError(
                f"`model` must have a random layer or technique. Received: the deterministic model {model.name!r}. "
                "Pass the regularized model instead of its network, or `kr.regularize(network, [kr.Dropout(rate)])`."
            )
        compat.set_untracked(self, inference_layers=inference_layers, seed_states=seed_states)
        self.built = True

    def call(self, inputs: Nest) -> tuple[Nest, Nest]:
        key = self.seed_generator.next()
        batch = Batch(inputs, self.runner.model_info.flatten_inputs(inputs))
        # The layers before the first source of noise have the same outputs in every sample.
        cache: _CallCache = {}
        outputs = self._draw_sample(batch, key, cache)
        first_sample = self._apply_activations(outputs)

        def accumulate_sample(index: Tensor, sums: list[list[Tensor]]) -> list[list[Tensor]]:
            # Subtracting the first sample avoids catastrophic cancellation in the variance.
            sample_key = offset_key(key, index, _SAMPLE_KEY_STRIDE)
            sample = self._apply_activations(self._draw_sample(batch, sample_key, dict(cache)))
            deltas = map(operator.sub, sample, first_sample)
            increments = [[delta, delta * delta] for delta in deltas]
            return keras.tree.map_structure(operator.add, sums, increments)

        count = self.sample_count
        sums = ops.fori_loop(1, count, accumulate_sample, [[ops.zeros_like(output)] * 2 for output in first_sample])
        means = [output + delta_sum / count for output, (delta_sum, _) in zip(first_sample, sums, strict=True)]
        stddevs = [ops.sqrt(ops.relu(square_sum / count - (delta_sum / count) ** 2)) for delta_sum, square_sum in sums]
        return keras.tree.pack_sequence_as(outputs, means), keras.tree.pack_sequence_as(outputs, stddevs)

    def _draw_sample(self, batch: Batch, key: Tensor, cache: _CallCache) -> Nest:
        seed_generator, model_info = StatelessSeedGenerator(key, stream=2), self.runner.model_info
        hooks = [(layer, interception.create_argument_hook(training=False)) for layer in self.inference_layers]
        seeds = [(state, seed_generator.next()) for state in self.seed_states]
        with interception.override_variables(seeds), interception.apply_hooks(hooks):
            step = StepContext(backend.read_value(self.regularized.counters.step), key, training=True)
            forward_pass = ForwardPass(model_info, self.runner.techniques, batch, step)
            forward_pass.inner_hooks = [
                (layer, functools.partial(_call_cached, layer, cache)) for layer in _list_pure_layers(model_info)
            ]
            return forward_pass.execute().outputs

    def _apply_activations(self, outputs: Nest) -> list[Tensor]:
        flat_outputs = [ops.cast(output, "float32") for output in keras.tree.flatten(outputs)]
        return [activations.get(name)(output) for name, output in zip(self.activations, flat_outputs, strict=True)]


def _list_pure_layers(model_info: ModelInfo) -> list[keras.Operation]:
    """Return the layers and operations whose output depends only on their arguments and variables."""
    layers = [ref.layer for ref in model_info.layer_refs if is_builtin(ref.layer) and not ref.is_internal]
    return [layer for layer in layers if not (compat.list_sublayers(layer) or isinstance(layer, keras.layers.Lambda))]


def _call_cached(
    layer: keras.Operation, cache: _CallCache, call: Callable[..., Tensor], *args: object, **kwargs: object
) -> Tensor:
    """Memoize `call` by the identity of its arguments and variables. A new seed or a noisy weight is a cache miss."""
    operands = [*keras.tree.flatten([args, kwargs]), *(variable.value for variable in getattr(layer, "variables", ()))]
    key = (id(layer), *map(id, operands))
    if key not in cache:
        # The reference to `operands` prevents their ids from being reused.
        cache[key] = call(*args, **kwargs), operands
    return cache[key][0]


def _requires_inference_mode(layer: keras.Operation) -> bool:
    is_augmentation = isinstance(layer, RandomAffine) or ".image_preprocessing." in type(layer).__module__
    accepts_training = "training" in getattr(layer, "call_signature_parameters", ())
    return accepts_training and (is_augmentation or is_normalization(layer))


def _get_activations(
    model: keras.Model, network: keras.Model, outputs: Nest, activation: str | None
) -> list[str | None]:
    """Return the name of the activation for each of the flattened `outputs`."""
    flat_outputs = keras.tree.flatten(outputs)
    if activation != "auto":
        return [activation] * len(flat_outputs)
    for candidate in (model, network):
        if candidate.compiled and candidate.loss is not None:
            heads = [head for head in create_heads(candidate, outputs, flat_outputs) if head.from_logits]
            activation_by_index = {head.index: "sigmoid" if head.kind == "binary" else "softmax" for head in heads}
            return [activation_by_index.get(index) for index in range(len(flat_outputs))]
    output_names = getattr(compat.get_functional(network), "output_names", [None] * len(flat_outputs))
    named_outputs = zip(output_names, flat_outputs, strict=True)
    return ["softmax" if name == "logits" and output.shape[-1] > 1 else None for name, output in named_outputs]
