"""Soft weight sharing on the yearly sunspot numbers from statsmodels, as in Nowlan and Hinton, 1992."""

import keras
import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.datasets import sunspots

import kerasreg as kr
from kerasreg.data.dataset import Split
from reproductions.experiment import Experiment, ExperimentResult, create_figure, summarize_values

LAG_COUNT, SEED_COUNT, FOLD_COUNT = 12, 10, 4
FIRST_YEAR, SCALE, SERIES_VARIANCE = 1700, 100.0, 1535
STRENGTHS = (5e-4, 1e-3, 2e-3)
SHARING_TEMPLATE = "SoftWeightSharing({{}}, components={}, zero_proportion=None, narrowing=0)"
# The technique's template, the candidate strengths, and the published relative error.
VARIANTS: dict[str, tuple[str, tuple[float | None, ...], float | None]] = {
    "No penalty": ("none", (None,), None),
    "L2": ("L2({})", STRENGTHS, None),
    "Sharing, 3 components": (SHARING_TEMPLATE.format(3), STRENGTHS, 0.077),
    "Sharing, 8 components": (SHARING_TEMPLATE.format(8), STRENGTHS, 0.072),
}


def load_years(first_year: int, last_year: int) -> Split:
    """Return the `LAG_COUNT` preceding values and the target of each year in the inclusive range."""
    series = sunspots.load_pandas().data["SUNACTIVITY"].to_numpy("float32") / SCALE
    start, stop = first_year - FIRST_YEAR - LAG_COUNT, last_year - FIRST_YEAR + 1
    windows = np.lib.stride_tricks.sliding_window_view(series[start:stop], LAG_COUNT + 1)
    return windows[:, :-1], windows[:, -1:]


def train_model(technique: str, train: Split, seed: int) -> kr.Regularized:
    experiment = Experiment("sunspots", kr.data.Dataset(train, train, train, []))
    if not technique.startswith("SoftWeightSharing"):
        return experiment.train_model(technique, seed)
    # Pretrain with L2, so that the mixture is initialized on the range of trained weights.
    return experiment.train_model(technique, seed, lambda: experiment.train_model("L2(2e-3)", seed).network)


def compute_mse(model: keras.Model, split: Split) -> float:
    return float(np.mean((model(split[0]) - split[1]) ** 2))


def cross_validate_technique(technique: str, train: Split) -> float:
    """Return the mean validation MSE over contiguous folds of the training years."""
    x, y = train
    errors = []
    for seed, indices in enumerate(np.array_split(np.arange(len(x)), FOLD_COUNT)):
        model = train_model(technique, (np.delete(x, indices, 0), np.delete(y, indices, 0)), seed)
        errors.append(compute_mse(model, (x[indices], y[indices])))
    return float(np.mean(errors))


def plot_mixture(model: kr.Regularized) -> Figure:
    (technique,) = model.techniques
    assert isinstance(technique, kr.SoftWeightSharing)
    weights = np.concatenate([np.ravel(kernel.variable) for kernel in technique.kernels])
    grid = np.linspace(-1.1, 1.1, 2000) * np.abs(weights).max()
    means, stddevs, proportions = map(np.asarray, technique.mixture())
    figure = create_figure(width=6.5)
    axes = figure.subplots()
    axes.hist(weights, 120, range=(grid[0], grid[-1]), density=True, label="weights")
    axes.plot(grid, stats.norm.pdf(grid[:, None], means, stddevs) @ proportions, label="learned mixture")
    axes.set(xlabel="weight", ylabel="density")
    axes.legend()
    return figure


def run_experiment() -> ExperimentResult:
    train, test = load_years(1712, 1920), load_years(1921, 1955)
    rows = []
    for name, (template, strengths, published_error) in VARIANTS.items():
        best_strength = min(strengths, key=lambda strength: cross_validate_technique(template.format(strength), train))
        models = [train_model(template.format(best_strength), train, seed) for seed in range(SEED_COUNT)]
        errors = np.array([compute_mse(model, test) for model in models])
        rows.append(
            {
                "penalty": name,
                "strength": best_strength,
                "mse_over_test_variance": summarize_values(errors / test[1].var()),
                "mse_over_series_variance": summarize_values(errors * SCALE**2 / SERIES_VARIANCE),
                "published": published_error,
            }
        )
    return ExperimentResult(rows, plot_mixture(models[0]))
