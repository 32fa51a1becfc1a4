"""Time of a float32 `fit` epoch, relative to equivalent stock Keras or to the same model without techniques."""

import functools

import keras
from keras import constraints, layers, regularizers

import kerasreg as kr
from benchmarks.reporting import Measurements
from benchmarks.speed.timing import time_functions

DEFAULT_ROUNDS, MAX_LARGE_ROUNDS = 7, 3
# Hidden widths, example count and batch size. The held-out configuration is not used for optimizing kerasreg.
CONFIGURATIONS = {
    "small": ((300, 100), 5120, 128),
    "large": ((300, 100), 51_200, 128),
    "held_out": ((700, 90, 450), 2000, 50),
}
# A kerasreg model and its baseline.
COMPARISONS = [
    ("No technique", "Stock `fit`"),
    ("L2 and MaxNorm", "Stock L2 and MaxNorm"),
    ("Proximal L1", "Stock L1"),
    ("Dropout", "Stock Dropout"),
    ("SAM", "Stock `fit`"),
    ("SAM", "No technique"),
    ("SoftWeightSharing", "Stock `fit`"),
    ("SoftWeightSharing", "No technique"),
]


def build_mlp(
    widths: tuple[int, ...],
    dropout_rate: float = 0,
    regularizer: regularizers.Regularizer | None = None,
    constraint: constraints.Constraint | None = None,
) -> keras.Model:
    layer_list = [keras.Input((28, 28, 1)), layers.Rescaling(1 / 255), layers.Flatten()]
    for width in widths:
        layer_list.append(layers.Dense(width, "relu", kernel_regularizer=regularizer, kernel_constraint=constraint))
        if dropout_rate:
            layer_list.append(layers.Dropout(dropout_rate))
    return keras.Sequential([*layer_list, layers.Dense(10, kernel_regularizer=regularizer)])


def build_models(widths: tuple[int, ...]) -> dict[str, keras.Model]:
    def build_regularized(*techniques: kr.Technique) -> keras.Model:
        return kr.regularize(build_mlp(widths), techniques)

    return {
        "Stock `fit`": build_mlp(widths),
        "No technique": build_regularized(),
        "Stock L2 and MaxNorm": build_mlp(widths, regularizer=regularizers.L2(1e-4), constraint=constraints.MaxNorm(3)),
        "L2 and MaxNorm": build_regularized(kr.L2(1e-4), kr.MaxNorm(3)),
        "Stock L1": build_mlp(widths, regularizer=regularizers.L1(1e-5)),
        "Proximal L1": build_regularized(kr.L1(1e-5)),
        "Stock Dropout": build_mlp(widths, dropout_rate=0.5),
        "Dropout": build_regularized(kr.Dropout(0.5)),
        "SAM": build_regularized(kr.SAM()),
        "SoftWeightSharing": build_regularized(kr.SoftWeightSharing()),
    }


def run_benchmark(rounds: int) -> Measurements:
    x, y = kr.data.load("fashion_mnist").train
    timings = {}
    for configuration, (widths, row_count, batch_size) in CONFIGURATIONS.items():
        fit_functions = {}
        for name, model in build_models(widths).items():
            model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
            fit_functions[name] = functools.partial(model.fit, x[:row_count], y[:row_count], batch_size, verbose=0)
        round_count = min(rounds, MAX_LARGE_ROUNDS) if configuration == "large" else rounds
        timings[configuration] = time_functions(fit_functions, round_count)
    rows = []
    for name, baseline in COMPARISONS:
        ratios = {key: timings[key][name].seconds / timings[key][baseline].seconds for key in CONFIGURATIONS}
        rows.append({"model": name, "baseline": baseline, "time_ratios": ratios})
    return Measurements(rows)
