"""Random augmentation of the training inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import keras
from keras import ops
from keras.backend import is_float_dtype
from keras.random import SeedGenerator

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.activation_technique import require_channels_last
from kerasreg.core.batch import Batch
from kerasreg.core.forward import ForwardPass, StepContext
from kerasreg.core.heads import Head
from kerasreg.core.technique import Stage, Technique
from kerasreg.graph.interception import apply_hooks
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.padding import find_padding, freeze_masks, restore_padding
from kerasreg.graph.traversal import is_builtin, list_layers
from kerasreg.layers.crops import create_crop_hooks, sample_box_mask
from kerasreg.layers.random_affine import DEFAULT_RANGES, RANGE_NAMES, AffineParameters, check_flip
from kerasreg.layers.resampling import FILL_MODES
from kerasreg.techniques.heads import find_image_heads, find_regression_heads
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice

# Bounds on the erased box (Zhong et al., 2020). Areas are fractions of the image.
_MIN_ERASED_AREA, _MAX_ERASED_AREA, _MAX_ERASED_ASPECT_RATIO = 0.02, 0.33, 3.3
# The key in `Batch.groups` of the inputs before `layers` and erasing, from which padding masks are computed.
_UNPERTURBED_KEY = "unperturbed_inputs"
_MIXING_LAYERS = (keras.layers.MixUp, keras.layers.CutMix, keras.layers.Mosaic)
_NON_GEOMETRIC_LAYERS = (
    keras.Sequential,
    keras.layers.AutoContrast,
    keras.layers.Dropout,
    keras.layers.Equalization,
    keras.layers.GaussianDropout,
    keras.layers.GaussianNoise,
    keras.layers.InputLayer,
    keras.layers.Pipeline,
    keras.layers.RandomBrightness,
    keras.layers.RandomColorDegeneration,
    keras.layers.RandomColorJitter,
    keras.layers.RandomContrast,
    keras.layers.RandomErasing,
    keras.layers.RandomGaussianBlur,
    keras.layers.RandomGrayscale,
    keras.layers.RandomHue,
    keras.layers.RandomInvert,
    keras.layers.RandomPosterization,
    keras.layers.RandomSaturation,
    keras.layers.RandomSharpness,
    keras.layers.Solarization,
)


@keras.saving.register_keras_serializable("kerasreg")
class Augment(Technique):
    """Random augmentation of each training image: an affine transform, then `layers`, then random erasing.

    Image-shaped targets and their sample weights get the same affine transform. If no transform is
    specified, the defaults are `translate=0.1, rotate=10, scale=0.1`. Otherwise omitted transforms are disabled.
    `translate`, `rotate`, `scale` and `erase` each take a number or a schedule.

    Args:
        translate: The maximum translation, as a fraction of the height and of the width.
        rotate: The maximum rotation, in degrees.
        scale: The maximum relative change of size.
        flip: None, `"horizontal"` (or True), `"vertical"` or `"horizontal_and_vertical"`.
        erase: The probability that a random box is set to the image's mean.
        layers: Keras preprocessing layers that preserve the input shape, applied in order. If there is no
            other transform and none is an image layer, the inputs may have any shape.
        fill_mode: How to fill points outside the source image: `"nearest"`, `"constant"` or `"reflect"`.
        fill_value: The value for `fill_mode="constant"`.
        name: The name in `summary`.
        invariant_targets: Whether the targets that are not image-shaped are invariant to geometric transforms.
            If false, a geometric transform with a continuous vector target, such as a box, raises an error.

    Raises:
        KerasregError: If an argument is invalid, the model has no channels-last image input, or the targets
            cannot be transformed with the images.

    Example:
        >>> technique = kr.Augment(translate=0.1, flip="horizontal", erase=0.25)
        >>> model = kr.regularize(kr.models.mlp((8, 8, 1), 2, hidden=(8,)), [technique])
        >>> technique.rotate
        0.0
    """

    translate = Hyperparameter(at_most=1)
    rotate = Hyperparameter(at_most=180)
    scale = Hyperparameter(below=1)
    erase = Hyperparameter(at_most=1)
    # This stage precedes Mixup's, since one affine transform could not apply to both targets of a mixed example.
    stage = Stage.BATCH_SETUP

    def __init__(
        self,
        translate: FloatOrSchedule | None = None,
        rotate: FloatOrSchedule | None = None,
        scale: FloatOrSchedule | None = None,
        flip: str | bool | None = None,
        erase: FloatOrSchedule | None = None,
        layers: keras.Layer | Sequence[keras.Layer] = (),
        fill_mode: str = "nearest",
        fill_value: float = 0.0,
        name: str | None = None,
        invariant_targets: bool = False,
    ) -> None:
        super().__init__(name=name)
        self.layers = tuple(layers) if isinstance(layers, Sequence) else (layers,)
        self.flip = check_flip(flip)
        if not (self.flip or self.layers) and all(value is None for value in (translate, rotate, scale, erase)):
            translate, rotate, scale = DEFAULT_RANGES
        self.translate, self.rotate = translate or 0.0, rotate or 0.0
        self.scale, self.erase = scale or 0.0, erase or 0.0
        self.fill_mode = check_choice("`fill_mode`", fill_mode, FILL_MODES)
        self.fill_value, self.invariant_targets = fill_value, invariant_targets
        for layer in self.layers:
            if not isinstance(layer, keras.Layer):
                raise self.make_error(f"requires `layers` to contain Keras layers. Received: {layer!r}")
            if isinstance(layer, _MIXING_LAYERS):
                raise self.make_error(f"cannot mix the labels for {type(layer).__name__} in `layers`. Use kr.Mixup.")

    def bind(self, model_info: ModelInfo) -> None:
        # Keras's image layers would read a batch of sequences as a single image, and mix its examples.
        has_image_layer = any(".image_preprocessing." in type(layer).__module__ for layer in list_layers(self))
        has_image_transform = self.flip or self.translate or self.rotate or self.scale or self.erase
        self._requires_images = bool(has_image_layer or has_image_transform or not self.layers)
        specs = keras.tree.flatten(model_info.input_specs)
        if image_indices := self._find_image_inputs(specs):
            require_channels_last(self)
        for index in self._find_augmented_inputs(specs):
            spec = keras.KerasTensor(specs[index].shape)
            x = spec = _add_channel_axis(spec) if image_indices else spec
            for layer in self.layers:
                x = layer(x)
            if any(size not in (None, new_size) for size, new_size in zip(spec.shape, x.shape, strict=False)):
                raise self.make_error(
                    f"requires `layers` to preserve the input shape {spec.shape[1:]}. Received: output shape "
                    f"{x.shape[1:]}. To crop, put a ZeroPadding2D before the RandomCrop."
                )

    def validate(self, others: Sequence[Technique]) -> None:
        specs = keras.tree.flatten(self.model_info.input_specs)
        if not (self._find_image_inputs(specs) if self._requires_images else self._find_augmented_inputs(specs)):
            shapes = ", ".join(str(spec.shape[1:]) for spec in specs if spec is not None)
            raise self.make_error(
                "requires images with shape (height, width, channels), or (height, width) if a 2-D layer such as "
                f"Conv2D reads them. Received: input shapes {shapes}. For grayscale images, add a channel axis."
            )

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        if not (image_indices := self._find_image_inputs(batch.inputs)):
            return
        images = batch.inputs[image_indices[0]]
        image_heads = find_image_heads(batch, images)
        geometric_layers = [layer for layer in list_layers(self)[1:] if not isinstance(layer, _NON_GEOMETRIC_LAYERS)]
        if image_heads and geometric_layers:
            raise self.make_error(
                f"cannot apply {type(geometric_layers[0]).__name__} in `layers` to an image-shaped target. Use "
                "`translate`, `rotate`, `scale` and `flip`, which transform both the images and the targets."
            )
        if self.invariant_targets or not (geometric_layers or self.flip or self.translate or self.rotate or self.scale):
            return
        regression_heads = [head for head in find_regression_heads(self.model_info, batch) if head not in image_heads]
        # An axis of unknown size counts as more than one value.
        has_vector_target = sum(math.prod(size or 2 for size in head.shape[1:]) for head in regression_heads) > 1
        pixel_count = math.prod(size or 0 for size in images.shape[1:3])
        flat_mask_heads = [head for head in batch.heads if len(head.shape) == 3 and head.shape[1] == pixel_count]
        flat_mask_heads = [head for head in flat_mask_heads if head not in image_heads]
        if invalid_heads := regression_heads if has_vector_target else flat_mask_heads:
            raise self.make_error(
                "cannot transform continuous vector targets, such as box coordinates, or flattened masks. Received: "
                f"output shapes {[head.shape[1:] for head in invalid_heads]}. If the targets are invariant to "
                "geometric transforms, pass `invariant_targets=True`. Otherwise use only `erase` and photometric "
                "`layers`."
            )

    def transform_batch(self, batch: Batch, step: StepContext, seed: SeedGenerator) -> Batch:
        if image_indices := self._find_image_inputs(batch.inputs):
            ranges = [self.get_hyperparameter(name, step.count) for name in RANGE_NAMES]
            batch = self._warp_batch(batch, image_indices, AffineParameters.sample(batch.size, ranges, self.flip, seed))
        inputs, padding = list(batch.inputs), find_padding(self.model_info, batch.inputs)
        specs = keras.tree.flatten(self.model_info.input_specs)
        for index in self._find_augmented_inputs(inputs):
            x = _add_channel_axis(inputs[index]) if image_indices else inputs[index]
            with apply_hooks(create_crop_hooks(self)):
                for layer in self.layers:
                    x = ops.cast(layer(x, training=True), "float32")
            if image_indices:
                x = _erase_random_boxes(x, self.get_hyperparameter("erase", step.count), seed)
                x = x if len(inputs[index].shape) == 4 else x[..., 0]
            x = restore_padding(padding[index], inputs[index], x)
            inputs[index] = x if self.model_info.graph is None or is_float_dtype(specs[index].dtype) else ops.round(x)
        return replace(batch, inputs=inputs, groups=batch.groups | {_UNPERTURBED_KEY: batch.inputs})

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if _UNPERTURBED_KEY in forward_pass.batch.groups:
            freeze_masks(self.model_info, forward_pass.batch.groups[_UNPERTURBED_KEY], forward_pass.inner_hooks)

    def get_target_names(self) -> list[str]:
        indices = self._find_augmented_inputs(keras.tree.flatten(self.model_info.input_specs))
        return [self.model_info.input_names[index] for index in indices]

    def _find_image_inputs(self, inputs: list[Tensor]) -> list[int]:
        indices = [index for index, x in enumerate(inputs) if x is not None and len(x.shape) == 4]
        if indices or not self._requires_images:
            return indices
        indices = self.model_info.find_continuous_inputs(inputs)
        return [index for index in indices if len(inputs[index].shape) == 3 and self.model_info.has_2d_consumer(index)]

    def _find_augmented_inputs(self, inputs: list[Tensor]) -> list[int]:
        return self._find_image_inputs(inputs) or self.model_info.find_continuous_inputs(inputs)

    def _warp_batch(self, batch: Batch, image_indices: list[int], affine: AffineParameters) -> Batch:
        """Apply `affine` to the images, and to the image-shaped targets and sample weights."""
        inputs, targets, weights = list(batch.inputs), list(batch.targets), list(batch.sample_weights)
        padding = find_padding(self.model_info, inputs)
        for index in image_indices:
            inputs[index] = self._warp_images(inputs[index], affine, "bilinear", self.fill_value)
            if padding[index] is not None:
                # Bilinear interpolation would blend `mask_value` into valid pixels.
                overlaps_padding = self._warp_images(padding[index], affine, "bilinear") > 0
                nearest_values = self._warp_images(batch.inputs[index], affine, "nearest", self.fill_value)
                inputs[index] = ops.where(overlaps_padding, nearest_values, inputs[index])
        for head in find_image_heads(batch, inputs[image_indices[0]]):
            targets[head.index] = self._warp_target(head, targets[head.index], affine)
            if weights[head.index] is not None and len(weights[head.index].shape) > 2:
                weights[head.index] = self._warp_images(weights[head.index], affine, "nearest")
        return replace(batch, inputs=inputs, targets=targets, sample_weights=weights)

    def _warp_target(self, head: Head, target: Tensor, affine: AffineParameters) -> Tensor:
        """Resample a mask by nearest neighbor, which preserves its classes, and any other target bilinearly."""
        is_float, target = is_float_dtype(target.dtype), ops.cast(target, "float32")
        filled_target = ops.where(ops.isnan(target), 0.0, target)
        is_builtin_loss = is_builtin(compat.get_wrapped_function(head.loss) or head.loss)
        is_overlap_loss = isinstance(head.loss, keras.losses.Dice | keras.losses.Tversky)
        if head.kind != "other" or (is_builtin_loss and not is_overlap_loss):
            # Points outside the source image have no class, so they are marked as missing.
            nearest_values = self._warp_images(target, affine, "nearest", math.nan)
        else:
            # A loss over entire images cannot exclude single pixels, so those points get the lowest class.
            background_class = ops.min(filled_target)
            nearest_values = self._warp_images(target - background_class, affine, "nearest") + background_class
        if not is_float or head.kind not in ("binary", "other"):
            return nearest_values
        is_mask = ops.all(filled_target == ops.round(filled_target))
        if is_builtin_loss:
            # Under a regression loss, floats such as 0 to 255 are intensities.
            is_mask = ops.logical_and(is_mask, ops.all(ops.abs(filled_target) <= 1))
        return ops.where(is_mask, nearest_values, self._warp_images(target, affine, "bilinear", self.fill_value))

    def _warp_images(self, x: Tensor, affine: AffineParameters, interpolation: str, fill_value: float = 0.0) -> Tensor:
        outputs = affine.apply(_add_channel_axis(x), interpolation, self.fill_mode, fill_value)
        return outputs if len(x.shape) == 4 else outputs[..., 0]


def _add_channel_axis(x: Tensor) -> Tensor:
    return x if len(x.shape) == 4 else ops.expand_dims(x, -1)


def _erase_random_boxes(images: Tensor, probability: Tensor, seed: SeedGenerator) -> Tensor:
    samples = keras.random.uniform((3, ops.shape(images)[0]), dtype="float32", seed=seed)
    erase_sample, area_sample, aspect_sample = ops.unstack(samples, 3)
    area = _MIN_ERASED_AREA + area_sample * (_MAX_ERASED_AREA - _MIN_ERASED_AREA)
    area = ops.where(erase_sample < probability, area, 0.0)
    aspect_ratio = ops.power(_MAX_ERASED_ASPECT_RATIO, 2 * aspect_sample - 1)
    box_mask = sample_box_mask(images, ops.sqrt(area * aspect_ratio), ops.sqrt(area / aspect_ratio), seed)
    return ops.where(box_mask > 0, ops.mean(images, axis=(1, 2), keepdims=True), images)
