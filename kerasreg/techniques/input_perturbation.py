"""Input perturbations whose size is relative to the running standard deviation of the inputs."""

from collections.abc import Mapping, Sequence

import keras
from keras import ops

from kerasreg._backend import Tensor, backend
from kerasreg.core.activation_technique import require_continuous_inputs
from kerasreg.core.batch import Batch
from kerasreg.core.forward import ForwardPass
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.padding import restore_padding
from kerasreg.techniques.heads import require_heads


class InputStatistics:
    """The running mean and variance of each feature or channel, over all training batches.

    Per-batch statistics would give a variance of zero for a single row or a sparse feature.
    """

    def __init__(self, technique: Technique) -> None:
        self._moments = []
        for spec in keras.tree.flatten(technique.model_info.input_specs):
            feature_count = spec.shape[-1] if spec is not None and len(spec.shape) > 1 else None
            self._moments.append(technique.add_state("input_moments", ops.zeros((3, feature_count or 1))))

    def update_stddev(self, index: int, x: Tensor, padding: Tensor) -> Tensor:
        """Add the batch `x` to the moments of input `index`, and return the running standard deviation.

        Values where `padding` is true are excluded from the moments, and the result is zero there.
        """
        moments = self._moments[index]
        previous_count, mean, variance = ops.unstack(moments.value, 3)
        x = restore_padding(padding, 0.0, ops.stop_gradient(ops.cast(x, "float32")))
        rows, mask = (ops.reshape(values, (-1, moments.shape[1])) for values in (x, _compute_valid_mask(x, padding)))
        example_count, row_count = (ops.cast(ops.shape(values)[0], "float32") for values in (x, rows))
        valid_count = row_count if padding is None else ops.sum(mask, axis=0)
        batch_count, valid_count, value_sum = backend.sum_over_replicas(
            [example_count * ops.divide_no_nan(valid_count, row_count), valid_count, ops.sum(rows, axis=0)]
        )
        batch_mean = ops.divide_no_nan(value_sum, valid_count)
        squared_error_sum = backend.sum_over_replicas(ops.sum(ops.square(rows - batch_mean) * mask, axis=0))
        batch_weight = ops.divide_no_nan(batch_count, previous_count + batch_count)
        variance = (1 - batch_weight) * (variance + batch_weight * ops.square(batch_mean - mean))
        variance += batch_weight * ops.divide_no_nan(squared_error_sum, valid_count)
        moments.assign(ops.stack([previous_count + batch_count, mean + batch_weight * (batch_mean - mean), variance]))
        return restore_padding(padding, 0.0, ops.sqrt(variance))


class InputPerturbationTechnique(Technique):
    """The base class of penalties that are computed from a forward pass on perturbed inputs."""

    exclusive = True

    def bind(self, model_info: ModelInfo) -> None:
        self.input_statistics = InputStatistics(self)

    def validate(self, others: Sequence[Technique]) -> None:
        if self.model_info.graph:
            require_continuous_inputs(self, keras.tree.flatten(self.model_info.input_specs))

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        require_heads(self, batch)

    def get_continuous_inputs(self, batch: Batch) -> dict[int, Tensor]:
        """Return the inputs that can be perturbed, in float32, by flat index."""
        indices = require_continuous_inputs(self, batch.inputs)
        return {index: ops.cast(batch.inputs[index], "float32") for index in indices}


def replay_with_inputs(forward_pass: ForwardPass, replacements: Mapping[int, Tensor]) -> ForwardPass:
    """Repeat `forward_pass` with the flat inputs at the indices in `replacements` replaced."""
    inputs = [replacements.get(index, x) for index, x in enumerate(forward_pass.batch.inputs)]
    return forward_pass.replay_forward(inputs)


def normalize_rms(gradient: Tensor, padding: Tensor) -> Tensor:
    """Scale each example's gradient to a root mean square of one outside `padding`, which may be None."""
    mask = _compute_valid_mask(gradient, padding)
    gradient *= mask
    axes = list(range(1, len(gradient.shape)))
    # Divide by the maximum first, since the squared gradient of a confident prediction underflows.
    gradient = ops.divide_no_nan(gradient, ops.max(ops.abs(gradient), axis=axes, keepdims=True))
    squared_sums, valid_counts = (ops.sum(x, axis=axes, keepdims=True) for x in (ops.square(gradient), mask))
    return ops.divide_no_nan(gradient, ops.sqrt(ops.divide_no_nan(squared_sums, valid_counts)))


def _compute_valid_mask(x: Tensor, padding: Tensor) -> Tensor:
    return ops.ones_like(x) if padding is None else 1 - ops.cast(padding, x.dtype)
