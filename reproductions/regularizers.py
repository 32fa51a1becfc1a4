"""The comparison of regularizers in Srivastava et al., 2014."""

from reproductions.experiment import Experiment, ExperimentResult, summarize_values

DROPOUT = "Dropout(0.2, where='input'), Dropout(0.5)"
# The techniques, and the published test error in percent.
VARIANTS = {
    "None": ("none", None),
    "L2": ("L2(1e-4)", 1.62),
    "L2 and L1": ("L1L2(l1=1e-5, l2=1e-4)", 1.60),
    "L2 and sparse activations": ("L2(1e-4), SparseActivations()", 1.55),
    "Max-norm": ("MaxNorm(1.0)", 1.35),
    "Dropout and L2": (f"{DROPOUT}, L2(1e-4)", 1.25),
    "Dropout and max-norm": (f"{DROPOUT}, MaxNorm(2.0)", 1.05),
}
LEARNING_RATES = {"sgd": 0.1, "adam": 0.002}
SEEDS = range(3)


def measure_test_errors(optimizer: str) -> dict[str, dict[str, float]]:
    """Return the mean and standard deviation of each variant's test error."""
    experiment = Experiment("regularizers")
    overrides = {"optimizer": optimizer, "learning_rate": LEARNING_RATES[optimizer]}
    experiment.recipe.training = experiment.recipe.training.model_copy(update=overrides)
    return {
        name: summarize_values(
            [experiment.compute_test_error(experiment.train_model(techniques, seed)) for seed in SEEDS]
        )
        for name, (techniques, _) in VARIANTS.items()
    }


def run_experiment() -> ExperimentResult:
    errors = {optimizer: measure_test_errors(optimizer) for optimizer in LEARNING_RATES}
    rows = [
        {
            "regularizer": name,
            "test_error_percent": {optimizer: errors[optimizer][name] for optimizer in LEARNING_RATES},
            "published": published_error,
        }
        for name, (_, published_error) in VARIANTS.items()
    ]
    return ExperimentResult(rows)
