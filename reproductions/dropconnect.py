"""The comparison of dropout and DropConnect in Wan et al., 2013, with mean and moment-matching inference."""

import kerasreg as kr
from reproductions.experiment import Experiment, ExperimentResult, summarize_values

SEEDS = range(3)


def run_experiment() -> ExperimentResult:
    experiment = Experiment("dropconnect")
    baseline_models, dropout_models, dropconnect_models = (
        [experiment.train_model(technique, seed) for seed in SEEDS]
        for technique in ("none", "Dropout(0.5)", "DropConnect(0.5)")
    )
    moment_matching_models = [
        kr.regularize(model.network, [kr.DropConnect(0.5, inference="relu")]) for model in dropconnect_models
    ]
    rows = []
    for name, models, published_error in (
        ("No drop", baseline_models, 1.62),
        ("Dropout", dropout_models, 1.28),
        ("DropConnect, mean inference", dropconnect_models, None),
        ("DropConnect, moment matching", moment_matching_models, 1.20),
    ):
        errors = [experiment.compute_test_error(model) for model in models]
        rows.append({"network": name, "test_error_percent": summarize_values(errors), "published": published_error})
    return ExperimentResult(rows)
