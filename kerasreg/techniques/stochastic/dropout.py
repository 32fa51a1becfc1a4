"""Dropout of units, channels and blocks."""

import functools

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.core.activation_technique import ActivationTechnique, require_channels_last
from kerasreg.core.forward import ForwardPass
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.padding import find_padding, freeze_masks, restore_padding
from kerasreg.graph.selection import Where
from kerasreg.graph.topology import Node
from kerasreg.layers.drop_block import drop_blocks
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg.utils.random import get_per_example_shape, sample_keep_mask
from kerasreg_base.validation import check_choice, check_count

_FEATURE_MAP_KINDS = ("spatial", "block")


@keras.saving.register_keras_serializable("kerasreg")
class Dropout(ActivationTechnique):
    """Dropout: multiplicative noise with mean 1 and variance `rate / (1 - rate)` (Srivastava et al., 2014).

    Args:
        rate: The drop probability, in [0, 1): a number or a schedule.
        where: The layers whose outputs are dropped, or `"input"`. Defaults to the hidden activations.
        kind: `"bernoulli"` drops single values, `"spatial"` entire channels and `"block"` square regions of
            a channel. `"gaussian"` multiplies by Gaussian noise.
        block_size: The side length of a region, for `kind="block"`.
        name: The name in `summary`.

    Raises:
        KerasregError: If an argument is invalid, no hidden layer or continuous input is selected, or
            `"spatial"` or `"block"` is applied to anything but channels-last feature maps.

    Example:
        >>> technique = kr.Dropout(0.5, where="dense1")
        >>> model = kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique])
        >>> technique.rate = 0.2
        >>> model.techniques[0].rate
        0.2
    """

    rate = Hyperparameter(below=1)
    keras_equivalent = "keras.layers.Dropout"
    is_stochastic = True

    def __init__(
        self,
        rate: FloatOrSchedule = 0.5,
        where: Where = None,
        kind: str = "bernoulli",
        block_size: int = 3,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        self.rate = rate
        self.kind = check_choice("`kind`", kind, ("bernoulli", "gaussian", *_FEATURE_MAP_KINDS))
        self.block_size = check_count("Dropout's `block_size`", block_size)

    def bind(self, model_info: ModelInfo) -> None:
        super().bind(model_info)
        if self.kind in _FEATURE_MAP_KINDS:
            require_channels_last(self)

    def is_default_target(self, node: Node) -> bool:
        return self.kind not in _FEATURE_MAP_KINDS or len(node.shape) > 2

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if not forward_pass.step.training:
            return
        rate = self.get_hyperparameter("rate", forward_pass.step.count)
        apply_dropout = functools.partial(self._apply_dropout, rate, forward_pass.seed)
        freeze_masks(self.model_info, forward_pass.batch.inputs, forward_pass.inner_hooks)
        padding = find_padding(self.model_info, forward_pass.batch.inputs) if self.reserved_selectors else []
        for index in self.get_selected_inputs(forward_pass.inputs):
            x = ops.cast(forward_pass.inputs[index], "float32")
            forward_pass.inputs[index] = restore_padding(padding[index], x, apply_dropout(x))
        for ref in self.layer_refs:
            forward_pass.transform_output(ref.layer, apply_dropout)

    def _apply_dropout(self, rate: Tensor, seed: SeedGenerator, x: Tensor) -> Tensor:
        if self.kind in _FEATURE_MAP_KINDS and len(x.shape) < 3:
            raise self.make_error(f"with kind={self.kind!r} requires feature maps. Received: shape {tuple(x.shape)}")
        if self.kind == "block":
            return drop_blocks(x, rate, self.block_size, seed)
        if self.kind == "gaussian":
            noise = keras.random.normal(ops.shape(x), dtype="float32", seed=seed)
            return x * ops.cast(1 + ops.sqrt(rate / (1 - rate)) * noise, x.dtype)
        mask_shape = (*get_per_example_shape(x)[:-1], ops.shape(x)[-1]) if self.kind == "spatial" else ops.shape(x)
        return x * sample_keep_mask(mask_shape, rate, x.dtype, seed)
