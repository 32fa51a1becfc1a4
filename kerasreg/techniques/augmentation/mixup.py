"""Mixup and CutMix."""

import math
from dataclasses import replace

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch, MixupState
from kerasreg.core.forward import StepContext
from kerasreg.core.technique import Technique
from kerasreg.graph.padding import find_padding, restore_padding
from kerasreg.layers.crops import sample_box_mask
from kerasreg.techniques.heads import find_image_heads, require_heads
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg.utils.random import get_per_example_shape


@keras.saving.register_keras_serializable("kerasreg")
class Mixup(Technique):
    """Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019).

    Each example is mixed with another example of its batch: Mixup interpolates the inputs, and CutMix replaces
    a rectangle. The losses on the two targets are weighted by the mixing fractions, so integer labels and
    sparse losses are supported. The original example has the larger fraction, and training metrics use its target.

    Args:
        alpha: The parameter of the `Beta(alpha, alpha)` distribution of the mixing fraction: a number or a
            schedule. Zero disables mixing.
        cutmix: The probability that an example is mixed by CutMix: a number, a bool or a schedule.
        name: The name in `summary`.

    Raises:
        KerasregError: If an argument is out of range, an input is not continuous, the model has no loss, a
            model with a `Masking` layer has per-timestep targets, or `cutmix` is set without image inputs
            or with image-shaped targets.

    Example:
        >>> technique = kr.Mixup(alpha=1.0, cutmix=0.5)
        >>> model = kr.regularize(kr.models.mlp((8, 8, 1), 2, hidden=(8,)), [technique])
    """

    alpha = Hyperparameter()
    cutmix = Hyperparameter(at_most=1)
    exclusive = True

    def __init__(self, alpha: FloatOrSchedule = 0.2, cutmix: FloatOrSchedule = 0.0, name: str | None = None) -> None:
        super().__init__(name=name)
        self.alpha = alpha
        self.cutmix = float(cutmix) if isinstance(cutmix, bool) else cutmix

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        input_indices = {index for index, x in enumerate(batch.inputs) if x is not None}
        if discrete_indices := sorted(input_indices - set(self.model_info.find_continuous_inputs(batch.inputs))):
            raise self.make_error(
                f"requires continuous inputs. Received: ids, strings or integers at input indices {discrete_indices}. "
                "Declare continuous features with a floating-point dtype."
            )
        require_heads(self, batch)
        if self.model_info.masking_layers and any(len(head.shape) > 2 for head in batch.heads):
            raise self.make_error(
                "cannot mix per-timestep targets in a model with a `Masking` layer, since the padded targets of one "
                "sequence would label the valid timesteps of another. Use kr.Noise or kr.Dropout."
            )
        if self.cutmix and not _supports_cutmix(batch):
            raise self.make_error(
                "requires images with shape (height, width, channels) and no image-shaped target if `cutmix` is "
                f"nonzero. Received: input shapes {[tuple(x.shape[1:]) for x in batch.inputs if x is not None]}"
            )

    def transform_batch(self, batch: Batch, step: StepContext, seed: SeedGenerator) -> Batch:
        if not batch.heads:
            return batch
        samples = keras.random.uniform((4, batch.size), dtype="float32", seed=seed)
        sort_keys, cutmix_sample, radial_sample, angular_sample = ops.unstack(samples, 4)
        permutation = ops.argsort(sort_keys)
        fraction = _sample_folded_beta(self.get_hyperparameter("alpha", step.count), radial_sample, angular_sample)
        inputs = [None if x is None else ops.cast(x, "float32") for x in batch.inputs]
        if supports_cutmix := _supports_cutmix(batch):
            images, box_size = next(x for x in inputs if x is not None and len(x.shape) == 4), ops.sqrt(1 - fraction)
            uses_cutmix = cutmix_sample < self.get_hyperparameter("cutmix", step.count)
            keep_mask = 1 - sample_box_mask(images, box_size, box_size, seed)
            pixel_fraction = ops.where(uses_cutmix[:, None, None, None], keep_mask, fraction[:, None, None, None])
            fraction = ops.where(uses_cutmix, ops.mean(pixel_fraction, axis=(1, 2, 3)), fraction)
        for index, padding in enumerate(find_padding(self.model_info, inputs)):
            if (x := inputs[index]) is None:
                continue
            is_image = supports_cutmix and len(x.shape) == 4
            weight = pixel_fraction if is_image else ops.reshape(fraction, get_per_example_shape(x))
            if padding is not None:
                padding = ops.logical_or(padding, ops.take(padding, permutation, axis=0))
            inputs[index] = restore_padding(padding, x, weight * x + (1 - weight) * ops.take(x, permutation, axis=0))
        return replace(batch, inputs=inputs, mixup=MixupState(permutation, fraction))

    def get_target_names(self) -> list[str]:
        return [*self.model_info.input_names, "targets"]


def _supports_cutmix(batch: Batch) -> bool:
    images = [x for x in batch.inputs if x is not None and len(x.shape) == 4]
    return len({tuple(x.shape[1:3]) for x in images}) == 1 and not find_image_heads(batch, images[0])


def _sample_folded_beta(alpha: Tensor, radial_sample: Tensor, angular_sample: Tensor) -> Tensor:
    """Return `max(B, 1 - B)` for `B ~ Beta(alpha, alpha)`, from two uniform samples.

    This is the polar method (Devroye, 1996), since XLA has no gamma sampler.
    """
    squared_radius = ops.expm1(ops.minimum(-ops.log(radial_sample) / ops.maximum(alpha, 1e-30), 80.0))
    fraction = 0.5 + 0.5 * ops.rsqrt(1 + 1 / (squared_radius * ops.square(ops.cos(2 * math.pi * angular_sample))))
    return ops.where(alpha > 0, fraction, 1.0)
