import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import build_identity_model, compile_regularized
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from scipy import ndimage, stats
from technique_helpers import compute_training_outputs

import kerasreg as kr
from kerasreg.layers import resampling
from kerasreg.recipes import defaults
from kerasreg_base import recipe_schema

IMAGE_SIZE = 41


def make_blob_images(row, column, image_count=600, shape=(IMAGE_SIZE, IMAGE_SIZE)):
    rows, columns = np.indices(shape)
    image = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 4).astype("float32")
    return np.repeat(image[None, ..., None], image_count, axis=0)


def compute_blob_offsets(batch):
    """Return the row and column offsets of each blob's centroid from the image center."""
    batch = np.asarray(batch)[..., 0]
    return (np.array([ndimage.center_of_mass(image) for image in batch]) - (np.array(batch.shape[1:]) - 1) / 2).T


def assert_uniform(values, low, high):
    assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3


@pytest.fixture(params=["layer", "technique"])
def augment(request):
    def apply_augmentation(x, **ranges):
        if request.param == "layer":
            return kr.layers.RandomAffine(**ranges)(x, training=True)
        return kr.regularize(build_identity_model(x.shape[1:]), [kr.Augment(**ranges)])(x, training=True)

    return apply_augmentation


def test_r4_translation_is_sampled_per_image_as_a_fraction_of_each_side(augment):
    rows, columns = compute_blob_offsets(augment(make_blob_images(20, 30, shape=(41, 61)), translate=0.2))
    assert_uniform(rows, -0.2 * 41, 0.2 * 41)
    assert_uniform(columns, -0.2 * 61, 0.2 * 61)
    assert abs(np.corrcoef(rows, columns)[0, 1]) < 0.15


def test_rotation_is_in_degrees_and_scale_is_a_fraction(augment):
    rows, columns = compute_blob_offsets(augment(make_blob_images(20, 30), rotate=40, scale=0.3))
    assert_uniform(np.degrees(np.arctan2(rows, columns)), -40, 40)
    assert_uniform(np.hypot(rows, columns), 7, 13)


@pytest.mark.parametrize(
    ("flip", "position_count"),
    [(None, 1), ("horizontal", 2), (True, 2), ("vertical", 2), ("horizontal_and_vertical", 4)],
)
def test_flip_applies_only_to_the_requested_axes(augment, flip, position_count):
    images = augment(make_blob_images(25, 30, image_count=60), translate=0.0, flip=flip)
    positions = set(map(tuple, compute_blob_offsets(images).T.round(2)))
    assert len(positions) == position_count
    assert ((-5, 10) in positions) == ("vertical" in str(flip))


@given(st.integers(0, 999), st.sampled_from(resampling.FILL_MODES), st.sampled_from(resampling.INTERPOLATIONS))
def test_resampling_kernels_match_scipy(seed, fill_mode, interpolation):
    rng = np.random.default_rng(seed)
    image = rng.random((1, 7, 9, 2)).astype("float32")
    noise = rng.normal(size=6) * [0.3, 0.3, 2, 0.3, 0.3, 2]
    a, b, c, d, e, f = coefficients = (np.array([1, 0, 0, 0, 1, 0]) + noise).astype("float32")
    mode = "grid-constant" if fill_mode == "constant" else fill_mode
    matrix = [[e, d, 0], [b, a, 0], [0, 0, 1]]
    expected = ndimage.affine_transform(
        image[0], matrix, [f, c, 0], order=int(interpolation == "bilinear"), mode=mode, cval=0.5
    )
    for resample in (resampling.resample, resampling.resample_by_gathering):
        outputs = resample(keras.ops.array(image), keras.ops.array(coefficients[None]), interpolation, fill_mode, 0.5)
        np.testing.assert_allclose(outputs[0], expected, atol=1e-4)


def test_r3_rotation_compiles_under_xla():
    model = kr.regularize(build_identity_model((IMAGE_SIZE, IMAGE_SIZE, 1)), [kr.Augment(rotate=40)])
    model.compile(loss="mse", jit_compile=True)
    assert model.jit_compile
    rows, columns = compute_blob_offsets(
        tf.function(lambda x: model(x, training=True), jit_compile=True, autograph=False)(make_blob_images(20, 30))
    )
    assert_uniform(np.degrees(np.arctan2(rows, columns)), -40, 40)


@pytest.mark.parametrize("is_in_network", [False, True])
def test_r4_random_crop_samples_a_position_per_image(is_in_network):
    crop_layers = [layers.ZeroPadding2D(4), layers.RandomCrop(IMAGE_SIZE, IMAGE_SIZE)]
    if is_in_network:
        model = kr.regularize(keras.Sequential([keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1)), *crop_layers]), [])
    else:
        model = kr.regularize(build_identity_model((IMAGE_SIZE, IMAGE_SIZE, 1)), [kr.Augment(layers=crop_layers)])
    rows, columns = compute_blob_offsets(model(make_blob_images(20, 20), training=True)).round()
    assert set(rows) == set(columns) == set(range(-4, 5))
    assert len(set(zip(rows, columns, strict=True))) > 70
    np.testing.assert_allclose(compute_blob_offsets(model(make_blob_images(20, 20, image_count=2))), 0, atol=1e-4)


def test_augment_treats_images_without_a_channel_axis_as_grayscale():
    x, outputs = make_blob_images(25, 30, image_count=4), []
    for images in (x, x[..., 0]):
        keras.utils.set_random_seed(0)
        technique = kr.Augment(0.2, erase=0.5, layers=[layers.RandomFlip()])
        network = keras.Sequential([keras.Input(images.shape[1:]), layers.Reshape(x.shape[1:]), layers.MaxPooling2D(1)])
        outputs.append(kr.regularize(network, [technique])(images, training=True))
    np.testing.assert_array_equal(*outputs)
    assert (np.asarray(outputs[0]) != x).any()


def test_erase_sets_one_box_to_the_image_mean():
    x = np.random.default_rng(0).uniform(0, 255, (800, 30, 30, 1)).astype("float32")
    erased_images = compute_training_outputs(build_identity_model((30, 30, 1)), kr.Augment(erase=0.4), x)
    boxes = (erased_images != x)[..., 0]
    areas = boxes.mean(axis=(1, 2))
    assert (areas > 0).mean() == pytest.approx(0.4, abs=0.05)
    assert areas[areas > 0].mean() == pytest.approx((0.02 + 0.33) / 2, abs=0.015)
    for index, box in zip(np.flatnonzero(areas)[:20], boxes[areas > 0], strict=False):
        np.testing.assert_array_equal(box, np.outer(box.any(axis=1), box.any(axis=0)))
        np.testing.assert_allclose(erased_images[index][box], x[index].mean(), rtol=1e-4)


def build_pointwise_conv(weights, biases, *extra_layers):
    conv = layers.Conv2D(len(weights), 1)
    network = keras.Sequential([keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1)), conv, *extra_layers])
    conv.set_weights([np.reshape(weights, (1, 1, 1, -1)), np.array(biases)])
    return network


def test_image_target_is_transformed_with_its_input():
    x = make_blob_images(25, 30, image_count=8)
    technique = kr.Augment(0.2, 30, 0.2, flip=True, layers=[layers.GaussianNoise(1e-6)])
    assert compile_regularized(build_pointwise_conv([1.0], [0.0]), [technique]).train_on_batch(x, x) < 1e-9
    upsampling_network = build_pointwise_conv([1.0], [0.0], layers.UpSampling2D(interpolation="bilinear"))
    loss = compile_regularized(upsampling_network, [technique]).train_on_batch(x, upsampling_network(x))
    assert loss < 1e-2 * np.mean(x**2)


def test_mask_target_is_transformed_with_its_input_and_keeps_its_classes():
    mask = np.zeros((8, IMAGE_SIZE, IMAGE_SIZE), "int32")
    mask[:, 5:20, 22:38] = 2
    # The network predicts class 2 on bright pixels and 0 on dark ones; interpolating the labels would give class 1.
    network = build_pointwise_conv([-20.0, 0.0, 20.0], [10.0, -1e4, -10.0])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model = compile_regularized(
        network, [kr.Augment(0.2, 30, flip=True, fill_mode="constant")], loss=loss, metrics=["accuracy"]
    )
    logs = model.train_on_batch(mask[..., None] / 2, mask, return_dict=True)
    assert logs["accuracy"] > 0.995
    assert logs["loss"] < 0.02


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_binary_mask_stays_binary_for_any_dtype(dtype):
    mask = np.zeros((8, IMAGE_SIZE, IMAGE_SIZE, 1), dtype)
    mask[:, 5:20, 22:38] = 1
    network = build_pointwise_conv([40.0], [-20.0], layers.Activation("sigmoid"))
    model = compile_regularized(network, [kr.Augment(0.2, 30)], loss="binary_crossentropy", metrics=["accuracy"])
    assert model.train_on_batch(mask.astype("float32"), mask)[1] > 0.995


def test_augment_rejects_a_geometric_layer_with_an_image_target():
    x = make_blob_images(25, 30, image_count=2)
    model = compile_regularized(build_pointwise_conv([1.0], [0.0]), [kr.Augment(layers=layers.RandomFlip())])
    with pytest.raises(kr.KerasregError, match="RandomFlip in `layers` to an image-shaped target"):
        model.fit(x, x, verbose=0)


def test_augment_rejects_vector_inputs():
    with pytest.raises(kr.KerasregError, match="requires images"):
        kr.regularize(build_identity_model((5,)), [kr.Augment(translate=0.1)])


def test_augment_rejects_layers_that_change_the_shape():
    with pytest.raises(kr.KerasregError, match="preserve the input shape"):
        kr.regularize(build_identity_model((8, 8, 1)), [kr.Augment(layers=[layers.RandomCrop(4, 4)])])


def test_augment_rejects_layers_that_mix_examples():
    with pytest.raises(kr.KerasregError, match=r"kr\.Mixup"):
        kr.Augment(layers=[layers.MixUp()])


def record_augmented_targets(mask, channel_count=1, **options):
    """Return the targets that a custom loss receives in one training step."""
    recorded_targets = []

    def compute_loss(y_true, y_pred):
        recorded_targets.append(y_true)
        return keras.ops.mean(keras.ops.reshape(y_pred, (4, -1)), axis=1)

    network = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(channel_count, 1)])
    model = compile_regularized(network, [kr.Augment(rotate=30, **options)], loss=compute_loss)
    model.train_on_batch(np.ones((4, 8, 8, 1), "float32"), mask)
    return np.asarray(recorded_targets[-1])


BINARY_MASK = np.random.default_rng(0).integers(2, size=(4, 8, 8, 1))


@pytest.mark.parametrize("fill_mode", ["nearest", "constant"])
@pytest.mark.parametrize(
    "mask",
    [
        (3 * BINARY_MASK[..., 0]).astype("int32"),
        (2 + 5 * BINARY_MASK).astype("uint8"),
        3.0 * BINARY_MASK,
        BINARY_MASK > 0,
    ],
    ids=["int32", "uint8", "float", "bool"],
)
def test_mask_keeps_its_classes_under_a_custom_loss(mask, fill_mode):
    targets = record_augmented_targets(mask, fill_mode=fill_mode)
    assert set(np.unique(targets)) == set(np.unique(mask))
    assert (targets.ravel() != mask.ravel()).any()


def test_one_hot_mask_stays_one_hot_under_a_custom_loss():
    targets = record_augmented_targets(np.eye(2, dtype="float32")[BINARY_MASK[..., 0]], channel_count=2)
    assert set(map(tuple, targets.reshape(-1, 2))) == {(0, 1), (1, 0)}


@pytest.mark.parametrize("make_technique", [kr.Augment, lambda: kr.Augment(layers=layers.RandomFlip())])
@pytest.mark.parametrize(
    "make_layers",
    [
        lambda: [layers.Conv1D(2, 3)],
        lambda: [layers.Flatten(), layers.Dense(2)],
        lambda: [layers.Reshape((6, 1, 4)), layers.Conv2D(2, (3, 1))],
        lambda: [layers.Conv1D(4, 1), layers.Reshape((6, 4, 1)), layers.Conv2D(2, 1)],
    ],
)
def test_augment_rejects_sequence_inputs(make_technique, make_layers):
    with pytest.raises(kr.KerasregError, match="requires images"):
        kr.regularize(keras.Sequential([keras.Input((6, 4)), *make_layers()]), [make_technique()])


def train_vector_head(technique, targets, loss="mse", activation=None):
    network = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), layers.Dense(4, activation)])
    return compile_regularized(network, [technique], loss=loss).train_on_batch(BINARY_MASK.astype("float32"), targets)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("options", [{"flip": True}, {"translate": 0.1}, {"layers": [layers.RandomFlip()]}])
def test_geometric_transform_rejects_box_targets(options, dtype):
    with pytest.raises(kr.KerasregError, match="invariant_targets=True"):
        train_vector_head(kr.Augment(**options), np.ones((4, 4), dtype))


def test_geometric_transform_rejects_a_flattened_mask():
    network = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Conv2D(2, 1, activation="softmax"), layers.Reshape((64, 2))]
    )
    model = compile_regularized(network, [kr.Augment()], loss="sparse_categorical_crossentropy")
    with pytest.raises(kr.KerasregError, match="flattened masks"):
        model.train_on_batch(BINARY_MASK.astype("float32"), BINARY_MASK.reshape(4, 64))


@pytest.mark.parametrize(
    ("options", "targets", "loss", "activation"),
    [
        ({"invariant_targets": True}, np.eye(4), "mse", None),
        ({"erase": 0.5}, np.eye(4), "mse", None),
        ({}, np.eye(4), "categorical_hinge", None),
        ({}, np.eye(4), "mse", "softmax"),
        ({}, np.arange(4), lambda y_true, y_pred: keras.ops.sum(y_pred, axis=-1), None),
    ],
)
def test_invariant_vector_targets_are_accepted(options, targets, loss, activation):
    assert np.isfinite(train_vector_head(kr.Augment(**options), targets, loss, activation))


@pytest.mark.parametrize(("class_names", "expected"), [(["a", "b"], True), ([], False)])
def test_default_recipe_augments_only_for_classification(class_names, expected):
    split = BINARY_MASK, np.arange(4) % 2
    recipe = defaults.create_default_recipe(
        kr.data.Dataset(split, split, split, class_names), recipe_schema.DataSection()
    )
    assert any(entry["type"] == "Augment" for entry in recipe["techniques"]) == expected
