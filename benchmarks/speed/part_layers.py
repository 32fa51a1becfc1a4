"""Time of layers and functions, against equivalents in stock Keras and TensorFlow Datasets."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from keras import layers

import kerasreg as kr
from benchmarks.reporting import Measurements
from benchmarks.speed.timing import time_functions
from benchmarks.tables import Row

DEFAULT_ROUNDS, MAX_SINGLE_CALL_ROUNDS, SAMPLE_COUNT = 7, 3, 50
MAX_MASK_ELEMENTS = 10**8


@dataclass(frozen=True)
class Case:
    """An operation in kerasreg and its baseline, each called `call_count` times per round."""

    operation: str
    function: Callable[[], object]
    baseline: str
    baseline_function: Callable[[], object]
    call_count: int = 1


def make_gradient_step(
    forward: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, weights: Sequence[keras.Variable]
) -> Callable[[], object]:
    @tf.function(autograph=False)
    def compute_gradients(inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(tf.square(forward(inputs)))
        return tape.gradient(loss, [inputs, *weights])

    return lambda: compute_gradients(x)


def trace_training_call(layer: keras.Layer) -> Callable[[tf.Tensor], tf.Tensor]:
    return tf.function(functools.partial(layer, training=True), autograph=False)


def create_dropconnect_cases(input_width: int, units: int, batch_size: int, rate: float) -> Iterator[Case]:
    x, dense = tf.random.normal((batch_size, input_width)), layers.Dense(units, "relu")
    layer: keras.Layer = kr.layers.DropConnect(dense, rate)
    layer(x)

    def mask_weight(weight: keras.Variable) -> tf.Tensor:
        return tf.cast(tf.random.uniform((batch_size, *weight.shape)) >= rate, "float32") * weight

    def apply_per_example_masks(inputs: tf.Tensor) -> tf.Tensor:
        outputs = tf.matmul(inputs[:, None], mask_weight(dense.kernel))[:, 0] + mask_weight(dense.bias)
        return tf.nn.relu(outputs / (1 - rate))

    operation = f"DropConnect {rate}, {input_width}x{units}, batch {batch_size}"
    step = make_gradient_step(functools.partial(layer, training=True), x, dense.weights)
    yield Case(operation, step, "Dense", make_gradient_step(dense, x, dense.weights), call_count=20)
    if batch_size * input_width * units < MAX_MASK_ELEMENTS and rate == 0.5:
        yield Case(operation, step, "Per-example masks", make_gradient_step(apply_per_example_masks, x, dense.weights))


def create_random_affine_case(shape: tuple[int, ...]) -> Case:
    x = tf.random.uniform(shape)
    stock_layers = keras.Sequential(
        [layers.RandomTranslation(0.1, 0.1), layers.RandomRotation(10 / 360), layers.RandomZoom(0.1)]
    )
    stock_layers.build(shape)
    return Case(
        f"RandomAffine, {shape[0]} of {'x'.join(map(str, shape[1:]))}",
        functools.partial(trace_training_call(kr.layers.RandomAffine(0.1, 10, 0.1, fill_mode="reflect")), x),
        "Three stock layers",
        functools.partial(trace_training_call(stock_layers), x),
        call_count=5,
    )


def create_monte_carlo_case(image_count: int) -> Case:
    x = kr.data.load("fashion_sample").train[0][:image_count]
    layer_list = [keras.Input(x.shape[1:]), layers.Rescaling(1 / 255)]
    for width in (32, 64):
        layer_list += [layers.Conv2D(width, 3, activation="relu"), layers.MaxPooling2D()]
    head_layers = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.5), layers.Dense(10, "softmax")]
    network = keras.Sequential(layer_list + head_layers)
    draw_sample = trace_training_call(network)

    def predict_in_loop() -> list[np.ndarray]:
        batches = np.split(x, image_count // 128)
        return [np.mean([draw_sample(batch) for _ in range(SAMPLE_COUNT)], axis=0) for batch in batches]

    operation = f"mc_predict, {image_count:,} images"
    return Case(operation, lambda: kr.mc_predict(network, x, SAMPLE_COUNT), "Loop of compiled calls", predict_in_loop)


def create_loading_case(name: str) -> Case:
    def load_with_tfds() -> object:
        return tfds.as_numpy(tfds.load(name, batch_size=-1, as_supervised=True, download=False))

    return Case(f"Loading cached {name}", lambda: kr.data.load(name), "tfds.load", load_with_tfds)


def create_cases() -> Iterator[Case]:
    for arguments in ((784, 800, 128, 0.5), (784, 800, 128, 0.3), (784, 800, 1280, 0.5), (300, 1500, 50, 0.5)):
        yield from create_dropconnect_cases(*arguments)
    for shape in ((128, 28, 28, 1), (1280, 28, 28, 1), (128, 32, 32, 3), (32, 224, 224, 3), (50, 60, 90, 2)):
        yield create_random_affine_case(shape)
    for image_count in (256, 2560):
        yield create_monte_carlo_case(image_count)
    yield create_loading_case("fashion_mnist")


def measure_case(case: Case, rounds: int) -> Row:
    if case.call_count == 1:
        rounds = min(rounds, MAX_SINGLE_CALL_ROUNDS)
    functions = {"kerasreg": case.function, "baseline": case.baseline_function}
    timing, baseline_timing = time_functions(functions, rounds, case.call_count).values()
    speedup = baseline_timing.seconds / timing.seconds
    return {
        "operation": case.operation,
        "baseline": case.baseline,
        "milliseconds": 1000 * timing.seconds,
        "baseline_milliseconds": 1000 * baseline_timing.seconds,
        "speedup": speedup if speedup > 1 else None,
        "slowdown": None if speedup > 1 else 1 / speedup,
        "added_megabytes": timing.megabytes,
        "baseline_added_megabytes": baseline_timing.megabytes,
    }


def run_benchmark(rounds: int) -> Measurements:
    return Measurements([measure_case(case, rounds) for case in create_cases()])
