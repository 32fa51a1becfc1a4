"""Linear models trained by kerasreg, plotted over the closed forms of `kr.theory`."""

import keras
import numpy as np
from matplotlib.axes import Axes

import kerasreg as kr
from reproductions.experiment import ExperimentResult, create_figure

LEARNING_RATE, STEPS, OPTIMUM = 0.1, 600, np.array([2.0, 1.0])
NON_DIAGONAL_HESSIAN, DIAGONAL_HESSIAN = np.array([[0.7, 0.6], [0.6, 1.5]]), np.diag([2.0, 0.5])
STRENGTHS = {"L2": [0.03, 0.1, 0.3, 1, 3], "L1": [0.15, 0.3, 0.6, 1.5, 3]}
STOPPING_STEPS = [3, 8, 25]


def create_regression_data(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two examples whose mean squared error has the Hessian `hessian` and its minimum at `OPTIMUM`."""
    x = np.linalg.cholesky(hessian).T
    return x, x @ OPTIMUM[:, None]


def compute_trajectory(hessian: np.ndarray, *techniques: kr.Technique) -> np.ndarray:
    """Return the weights after 0 to `STEPS` steps of gradient descent."""
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = kr.regularize(keras.Sequential([keras.Input((2,)), layer]), techniques)
    model.compile(keras.optimizers.SGD(LEARNING_RATE), "mse")
    x, y = create_regression_data(hessian)
    trajectory = [np.zeros(2)]
    recorder = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: trajectory.append(layer.kernel.numpy()[:, 0])
    )
    model.fit(np.tile(x, (STEPS, 1)), np.tile(y, (STEPS, 1)), 2, shuffle=False, verbose=0, callbacks=[recorder])
    return np.array(trajectory)


def plot_regularization_path(axes: Axes, hessian: np.ndarray, penalty: str) -> float:
    """Plot the trained weights over the closed-form optima, and return their maximum distance."""
    compute_optimum = getattr(kr.theory, f"{penalty.lower()}_optimum")
    strengths = STRENGTHS[penalty]
    weights = np.array([compute_trajectory(hessian, getattr(kr, penalty)(strength))[-1] for strength in strengths])
    path = [compute_optimum(hessian, OPTIMUM, strength) for strength in np.geomspace(1e-3, 50, 200)]
    (line,) = axes.plot(*np.transpose(path))
    axes.plot(*weights.T, "o", color=line.get_color(), label=f"{penalty}, trained")
    return np.abs(weights - [compute_optimum(hessian, OPTIMUM, strength) for strength in strengths]).max()


def plot_early_stopping(axes: Axes, hessian: np.ndarray) -> float:
    """Plot gradient descent and the equivalent L2 optima, and return the maximum distance from the closed form."""
    trajectory = compute_trajectory(hessian)
    strengths = [kr.theory.equivalent_l2(LEARNING_RATE, step) for step in STOPPING_STEPS]
    l2_weights = np.array([compute_trajectory(hessian, kr.L2(strength))[-1] for strength in strengths])
    axes.plot(*trajectory.T, "o-", markevery=STOPPING_STEPS, label="stopped after 3, 8, 25 steps")
    axes.plot(*l2_weights.T, "s", label="L2 of 1 / (2 steps rate)")
    return np.abs(trajectory - kr.theory.early_stopping_path(hessian, OPTIMUM, LEARNING_RATE, STEPS)).max()


def plot_eigenvectors(axes: Axes, hessian: np.ndarray) -> None:
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    for eigenvalue, eigenvector in zip(eigenvalues, eigenvectors.T, strict=True):
        endpoints = np.transpose([OPTIMUM - 0.6 * eigenvector, OPTIMUM + 0.6 * eigenvector])
        axes.plot(*endpoints, "--", label=f"eigenvalue {eigenvalue:.1f}")


def plot_loss_contours(axes: Axes, hessian: np.ndarray, title: str) -> None:
    grid = np.stack(np.meshgrid(np.linspace(-0.3, 2.7, 90), np.linspace(-0.5, 2, 90)), axis=-1)
    losses = np.einsum("...i,ij,...j", grid - OPTIMUM, hessian, grid - OPTIMUM) / 2
    axes.contour(grid[..., 0], grid[..., 1], losses, np.arange(1, 8) ** 2 / 20, colors="lightgrey", linewidths=0.8)
    axes.plot(*OPTIMUM, "k*")
    axes.set(title=title, xlabel="first weight", ylabel="second weight", aspect="equal")
    axes.legend(loc="upper left", fontsize="small")


def run_experiment() -> ExperimentResult:
    figure = create_figure(width=11, height=3.5)
    shrinkage_axes, sparsity_axes, stopping_axes = figure.subplots(1, 3)
    distances = {
        "L2, non-diagonal Hessian": plot_regularization_path(shrinkage_axes, NON_DIAGONAL_HESSIAN, "L2"),
        "L2, diagonal Hessian": plot_regularization_path(sparsity_axes, DIAGONAL_HESSIAN, "L2"),
        "L1, diagonal Hessian": plot_regularization_path(sparsity_axes, DIAGONAL_HESSIAN, "L1"),
        "Early stopping": plot_early_stopping(stopping_axes, NON_DIAGONAL_HESSIAN),
    }
    plot_eigenvectors(shrinkage_axes, NON_DIAGONAL_HESSIAN)
    plot_loss_contours(shrinkage_axes, NON_DIAGONAL_HESSIAN, "L2 shrinks the flat direction first")
    plot_loss_contours(sparsity_axes, DIAGONAL_HESSIAN, "L1 reaches zero, L2 does not")
    plot_loss_contours(stopping_axes, NON_DIAGONAL_HESSIAN, "Early stopping and L2")
    rows = [{"experiment": name, "max_distance": distance} for name, distance in distances.items()]
    return ExperimentResult(rows, figure)
