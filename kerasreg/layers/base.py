"""Base classes of the stochastic layers."""

from typing import Any, Self

import keras

from kerasreg._backend import Tensor
from kerasreg.graph.interception import LayerHook, apply_hooks
from kerasreg.graph.traversal import Tree
from kerasreg.utils.hyperparameter import HyperparameterLayer
from kerasreg.utils.random import StatelessSeedGenerator
from kerasreg_base.errors import KerasregError

type Shape = tuple[int | None, ...]


class RandomLayer(HyperparameterLayer):
    """A layer with a seed, whose hyperparameters are part of its config."""

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def create_seed_generator(self) -> StatelessSeedGenerator:
        """Return the seed generator for one call, which is independent on each replica."""
        return StatelessSeedGenerator(self.seed_generator.next())

    def compute_output_shape(self, input_shape: Shape) -> Tree[Shape]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        hyperparameters = {name: getattr(self, name) for name in self.hyperparameters}
        return super().get_config() | hyperparameters | {"seed": self.seed}


class RandomWrapper(RandomLayer):
    """A wrapper that modifies a layer through hooks, which preserves the layer's masks and regularizers."""

    def __init__(self, layer: keras.Layer, seed: int | None, **kwargs: Any) -> None:
        if not isinstance(layer, keras.Layer):
            raise KerasregError(f"{type(self).__name__} requires a Keras layer. Received: layer={layer!r}")
        # The wrapper itself is not quantized: "int8_from_float32" becomes "float32".
        policy = layer.dtype_policy.name.rpartition("_from_")[2] if layer.quantization_mode else layer.dtype_policy
        super().__init__(seed, **({"dtype": policy} | kwargs))
        self.layer = layer
        # The wrapped layer casts its own inputs; half precision would corrupt integer IDs.
        self.autocast = False

    def create_hooks(self, training: bool) -> list[LayerHook]:
        raise NotImplementedError

    def build(self, inputs_shape: Shape) -> None:
        if not self.layer.built:
            self.layer(keras.KerasTensor(inputs_shape))

    def call(self, inputs: Tensor, training: bool = False, **kwargs: object) -> Tree[Tensor]:
        with apply_hooks(self.create_hooks(bool(training))):
            return self.layer(inputs, training=training, **kwargs)

    def compute_output_spec(self, inputs: keras.KerasTensor, **kwargs: object) -> Tree[keras.KerasTensor]:
        return self.layer.compute_output_spec(inputs)

    def compute_output_shape(self, inputs_shape: Shape) -> Tree[Shape]:
        return self.layer.compute_output_shape(inputs_shape)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tree[Tensor]:
        return self.layer.compute_mask(inputs, previous_mask) if self.layer.supports_masking else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"layer": keras.saving.deserialize_keras_object(config["layer"])})
