"""Random translation, rotation, scaling and flips in one resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
from keras import ops
from keras.random import SeedGenerator

from kerasreg._backend import Tensor
from kerasreg.layers import resampling
from kerasreg.layers.base import RandomLayer, Shape
from kerasreg.utils.hyperparameter import Hyperparameter
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice

RANGE_NAMES, DEFAULT_RANGES = ("translate", "rotate", "scale"), (0.1, 10.0, 0.1)
# Whether each mode flips horizontally and vertically.
_FLIP_AXES = {
    None: (False, False),
    "horizontal": (True, False),
    "vertical": (False, True),
    "horizontal_and_vertical": (True, True),
}


def check_flip(flip: str | bool | None) -> str | None:
    mode = ("horizontal" if flip else None) if isinstance(flip, bool) else flip
    return check_choice("`flip`", mode, _FLIP_AXES)


@dataclass(frozen=True)
class AffineParameters:
    """An affine transformation for each image of a batch, independent of the image size."""

    shift_x: Tensor
    shift_y: Tensor
    angle: Tensor
    zoom: Tensor
    mirror_x: Tensor
    mirror_y: Tensor

    @classmethod
    def sample(cls, batch_size: Tensor, ranges: Sequence[Tensor], flip: str | None, seed: SeedGenerator) -> Self:
        """Sample uniformly within `ranges`, which has one value for each of `RANGE_NAMES`."""
        translate, rotate, scale = ranges
        samples = ops.unstack(keras.random.uniform((6, batch_size), -1.0, 1.0, dtype="float32", seed=seed), 6)
        mirror_x, mirror_y = (
            ops.where(sample < 0, -1.0, 1.0) if is_enabled else 1.0
            for sample, is_enabled in zip(samples[4:], _FLIP_AXES[flip], strict=True)
        )
        angle = samples[2] * rotate * (math.pi / 180)
        return cls(samples[0] * translate, samples[1] * translate, angle, 1 + samples[3] * scale, mirror_x, mirror_y)

    def apply(self, images: Tensor, interpolation: str, fill_mode: str, fill_value: float) -> Tensor:
        """Flip, scale and rotate about the center, then shift. The result is float32."""
        height, width = (ops.cast(size, "float32") for size in ops.shape(images)[1:3])
        center_x, center_y = (width - 1) / 2, (height - 1) / 2
        shifted_x, shifted_y = center_x + self.shift_x * width, center_y + self.shift_y * height
        cos, sin = ops.cos(self.angle) / self.zoom, ops.sin(self.angle) / self.zoom
        a, b, d, e = self.mirror_x * cos, self.mirror_x * sin, -self.mirror_y * sin, self.mirror_y * cos
        inverse = [a, b, center_x - a * shifted_x - b * shifted_y, d, e, center_y - d * shifted_x - e * shifted_y]
        return resampling.resample(images, ops.stack(inverse, axis=1), interpolation, fill_mode, fill_value)


@keras.saving.register_keras_serializable("kerasreg.layers")
class RandomAffine(RandomLayer):
    """A layer that applies a random affine transformation to each image in training, with one resampling.

    Inputs have shape `(batch, height, width, channels)`. The translation, rotation and scaling are sampled uniformly
    from `[-value, value]`. Assigning those arguments later causes no retracing. The layer supports `jit_compile=True`.

    Args:
        translate: The maximum translation, as a fraction of the height and of the width.
        rotate: The maximum rotation, in degrees.
        scale: The maximum relative change in size.
        flip: None, `"horizontal"` (or True), `"vertical"` or `"horizontal_and_vertical"`.
        fill_mode: How to fill points outside the image: `"nearest"`, `"constant"` or `"reflect"`.
        fill_value: The value for `fill_mode="constant"`.
        interpolation: `"bilinear"` or `"nearest"`.
        seed: An integer that makes the transformations reproducible.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Raises:
        KerasregError: If an argument is out of range or not one of its choices, or the input rank is not 4.

    Example:
        >>> layer = kr.layers.RandomAffine(translate=0.1, rotate=10, scale=0.1)
        >>> tuple(layer(keras.ops.ones((2, 8, 8, 1)), training=True).shape)
        (2, 8, 8, 1)
    """

    translate = Hyperparameter(at_most=1)
    rotate = Hyperparameter(at_most=180)
    scale = Hyperparameter(below=1)

    def __init__(
        self,
        translate: float = 0.0,
        rotate: float = 0.0,
        scale: float = 0.0,
        flip: str | bool | None = None,
        fill_mode: str = "nearest",
        fill_value: float = 0.0,
        interpolation: str = "bilinear",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed, **kwargs)
        self.translate, self.rotate, self.scale = translate, rotate, scale
        self.flip = check_flip(flip)
        self.fill_mode = check_choice("`fill_mode`", fill_mode, resampling.FILL_MODES)
        self.fill_value = fill_value
        self.interpolation = check_choice("`interpolation`", interpolation, resampling.INTERPOLATIONS)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4:
            raise KerasregError(
                f"RandomAffine requires inputs with shape (batch, height, width, channels). Received: {input_shape}"
            )

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return ops.cast(inputs, self.compute_dtype)
        ranges = [self.get_hyperparameter(name) for name in RANGE_NAMES]
        parameters = AffineParameters.sample(ops.shape(inputs)[0], ranges, self.flip, self.create_seed_generator())
        outputs = parameters.apply(inputs, self.interpolation, self.fill_mode, self.fill_value)
        return ops.cast(outputs, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        option_names = ("flip", "fill_mode", "fill_value", "interpolation")
        return super().get_config() | {name: getattr(self, name) for name in option_names}
