"""Recomputing the moving statistics of batch normalization for averaged weights."""

import functools
from collections.abc import Callable, Iterable

import keras
import numpy as np
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, Tensor, backend
from kerasreg._backend.scopes import NestedScope
from kerasreg.graph import interception
from kerasreg.graph.model_info import ModelInfo


class BatchStatisticsEstimator:
    """Recomputes, from batches of inputs, the moving statistics that training updates.

    All other layers run in inference mode, so the statistics match the activations at prediction time.
    """

    def __init__(self, model_info: ModelInfo) -> None:
        self._model = model_info.model
        layers = (layer_ref.layer for layer_ref in model_info.layer_refs)
        self.layers = [
            layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]
        # By layer ID: for each call in a training pass, whether it updates the moving statistics.
        self._call_modes: dict[int, list[bool]] = {}
        if self.layers:
            compat.compute_output_spec(self._record_call_modes, model_info.input_specs)
        self.layers = [layer for layer in self.layers if any(self._call_modes[id(layer)])]
        self._moments_function = backend.compile_function(self._compute_moments)

    def update_statistics(self, batches: Iterable[Nest]) -> None:
        if not self.layers:
            return
        batch_sizes, batch_moments = [], []
        for inputs in batches:
            batch_sizes.append(keras.tree.flatten(inputs)[0].shape[0])
            batch_moments.append(self._moments_function(inputs))
        for index, layer in enumerate(self.layers):
            moments = np.array([ops.convert_to_numpy(layer_moments[index]) for layer_moments in batch_moments])
            means, variances = moments[:, 0], moments[:, 1]
            mean = np.average(means, axis=0, weights=batch_sizes)
            layer.moving_mean.assign(mean)
            layer.moving_variance.assign(np.average(variances + (means - mean) ** 2, axis=0, weights=batch_sizes))

    def _record_call_modes(self, inputs: Nest) -> None:
        self._call_modes = {id(layer): [] for layer in self.layers}

        def record_mode(layer: keras.Layer, call: Callable[..., Tensor], *args: object, **kwargs: object) -> Tensor:
            with NestedScope([]) as scope:
                outputs = call(*args, **kwargs)
            self._call_modes[id(layer)].append(id(layer.moving_mean) in scope.updates)
            return outputs

        self._run_model(inputs, record_mode, training=True)

    def _compute_moments(self, inputs: Nest) -> list[Tensor]:
        mode_iterators = {id(layer): iter(self._call_modes[id(layer)]) for layer in self.layers}
        moments: dict[int, list[Tensor]] = {id(layer): [] for layer in self.layers}

        def measure_moments(
            layer: keras.Layer,
            call: Callable[..., Tensor],
            inputs: Tensor,
            training: bool | None = None,
            **kwargs: object,
        ) -> Tensor:
            if not next(mode_iterators[id(layer)], False):
                return call(inputs, training=False, **kwargs)
            statistics = (layer.moving_mean, layer.moving_variance)
            # From zero, the layer's update is the batch's moments times `1 - momentum`.
            zero_values = [(variable, ops.zeros(variable.shape, variable.dtype)) for variable in statistics]
            with interception.override_variables(zero_values):
                outputs = call(inputs, training=True, **kwargs)
                moments[id(layer)].append(ops.stack([variable.value for variable in statistics]) / (1 - layer.momentum))
            return outputs

        self._run_model(inputs, measure_moments, training=False)
        # A shared layer gets the mean over its calls. A layer that inference does not call keeps its statistics.
        return [
            ops.mean(ops.stack(moments[id(layer)]), axis=0)
            if moments[id(layer)]
            else ops.stack([layer.moving_mean.value, layer.moving_variance.value])
            for layer in self.layers
        ]

    def _run_model(self, inputs: Nest, hook: interception.Hook, training: bool) -> None:
        hooks = [(layer, functools.partial(hook, layer)) for layer in self.layers]
        with interception.override_variables([]), interception.apply_hooks(hooks):
            self._model(inputs, training=training)
