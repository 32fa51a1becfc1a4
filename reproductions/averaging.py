"""Monte Carlo averaging against weight scaling, on the network of Srivastava et al., 2014."""

import numpy as np

import kerasreg as kr
from benchmarks.tables import Row
from reproductions.experiment import Experiment, ExperimentResult, create_figure, summarize_values
from reproductions.regularizers import VARIANTS

SAMPLE_COUNTS, SEEDS = (1, 2, 5, 10, 20, 50), range(3)


def run_experiment() -> ExperimentResult:
    experiment = Experiment("regularizers")
    x, y = experiment.data.test
    model = experiment.train_model(VARIANTS["Dropout and max-norm"][0])

    def compute_error(outputs: np.ndarray) -> float:
        return 100 * float(np.mean(outputs.argmax(axis=1) != y))

    errors = np.array(
        [
            [compute_error(kr.mc_predict(model, x, sample_count, 500, seed=seed).mean) for seed in SEEDS]
            for sample_count in SAMPLE_COUNTS
        ]
    )
    scaling_error = compute_error(model.predict(x, 500, verbose=0))

    figure = create_figure(width=5.5)
    axes = figure.subplots()
    axes.errorbar(
        SAMPLE_COUNTS, errors.mean(axis=1), errors.std(axis=1, ddof=1), marker="o", label="Monte Carlo average"
    )
    axes.axhline(scaling_error, color="grey", linestyle=":", label="weight scaling")
    axes.set(xlabel="samples", ylabel="test error, %")
    axes.legend()
    rows: list[Row] = [
        {"sample_count": sample_count, "test_error_percent": summarize_values(seed_errors)}
        for sample_count, seed_errors in zip(SAMPLE_COUNTS, errors, strict=True)
    ]
    rows.append({"sample_count": None, "test_error_percent": scaling_error})
    return ExperimentResult(rows, figure)
