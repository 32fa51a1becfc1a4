"""Closed forms for regularized quadratic losses (Goodfellow, Bengio and Courville, 2016, chapter 7).

The loss is `(w - optimum) @ hessian @ (w - optimum) / 2`. For Keras's mean squared error on one
output, `hessian` is `2 * x.T @ x / len(x)`. Strengths are kerasreg's: the book's alpha is twice
the strength of `kr.L2`, and equal to that of `kr.L1`.
"""

import numpy as np
from numpy.typing import ArrayLike

from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count, check_number

__all__ = [
    "dropout_optimum",
    "early_stopping_path",
    "effective_parameters",
    "equivalent_l2",
    "l1_optimum",
    "l2_optimum",
    "least_squares",
]


def least_squares(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Compute the quadratic form of the mean squared error between `x @ w` and `y`.

    Args:
        x: The inputs, with shape `(rows, features)`.
        y: One target for each row.

    Returns:
        `(hessian, optimum)`, the arguments of the other functions in this module.

    Example:
        >>> hessian, optimum = kr.theory.least_squares([[1, 0], [0, 2]], [3, 4])
        >>> hessian.diagonal(), optimum
        (array([1., 4.]), array([3., 2.]))
    """
    inputs = np.asarray(x, float)
    return 2 * inputs.T @ inputs / len(inputs), np.linalg.lstsq(inputs, np.ravel(y))[0]


def l2_optimum(hessian: ArrayLike, optimum: ArrayLike, strength: float) -> np.ndarray:
    """Compute the optimum under `kr.L2(strength)`.

    Args:
        hessian: The Hessian of the loss: a symmetric positive semidefinite matrix.
        optimum: The weights that minimize the unregularized loss.
        strength: The strength of the penalty.

    Returns:
        `optimum`, scaled along each eigenvector by `eigenvalue / (eigenvalue + 2 * strength)`.

    Raises:
        KerasregError: If `hessian` is not symmetric positive semidefinite, or `strength` is negative.

    Example:
        >>> kr.theory.l2_optimum([[1, 0], [0, 4]], [3, 2], 0.5)
        array([1.5, 1.6])
    """
    eigenvalues, eigenvectors = _decompose_hessian(hessian)
    return eigenvectors @ (_compute_shrinkage(eigenvalues, strength) * (eigenvectors.T @ np.ravel(optimum)))


def l1_optimum(hessian: ArrayLike, optimum: ArrayLike, strength: float) -> np.ndarray:
    """Compute the optimum under `kr.L1(strength)`, for a diagonal Hessian.

    Args:
        hessian: A diagonal matrix with positive diagonal entries, or its diagonal.
        optimum: The weights that minimize the unregularized loss.
        strength: The strength of the penalty.

    Returns:
        `optimum`, soft-thresholded at `strength / hessian[i, i]`.

    Raises:
        KerasregError: If `hessian` is not diagonal and positive, or `strength` is negative.

    Example:
        >>> kr.theory.l1_optimum([1, 4], [1, 2], 2.0)
        array([0. , 1.5])
    """
    matrix, weights = np.asarray(hessian, float), np.ravel(optimum)
    diagonal = matrix if matrix.ndim == 1 else np.diag(matrix)
    if (matrix.ndim > 1 and np.abs(matrix - np.diag(diagonal)).max() > 1e-5 * diagonal.max()) or diagonal.min() <= 0:
        raise KerasregError(f"`hessian` must be diagonal, with positive diagonal entries. Received: hessian={matrix}")
    return np.sign(weights) * np.maximum(np.abs(weights) - check_number("`strength`", strength) / diagonal, 0)


def early_stopping_path(hessian: ArrayLike, optimum: ArrayLike, learning_rate: float, steps: int) -> np.ndarray:
    """Compute the iterates of gradient descent from zero weights.

    Args:
        hessian: The Hessian of the loss: a symmetric positive semidefinite matrix.
        optimum: The weights that minimize the unregularized loss.
        learning_rate: The learning rate.
        steps: The number of steps.

    Returns:
        An array with shape `(steps + 1, features)`, whose row `i` is the weights after `i` steps.

    Raises:
        KerasregError: If `hessian` is not symmetric positive semidefinite, or `steps` is negative.

    Example:
        >>> kr.theory.early_stopping_path([[1]], [4], 0.5, 2).ravel()
        array([0., 2., 3.])
    """
    eigenvalues, eigenvectors = _decompose_hessian(hessian)
    step_indices = np.arange(check_count("`steps`", steps, at_least=0) + 1)[:, None]
    shrinkage = 1 - (1 - learning_rate * eigenvalues) ** step_indices
    return (shrinkage * (eigenvectors.T @ np.ravel(optimum))) @ eigenvectors.T


def equivalent_l2(learning_rate: float, steps: int, eigenvalue: float | None = None) -> float:
    """Compute the strength of `kr.L2` that shrinks the weights as much as early stopping does.

    Args:
        learning_rate: The learning rate of gradient descent.
        steps: The number of steps before stopping.
        eigenvalue: An eigenvalue of the Hessian, along whose eigenvector the result is exact.

    Returns:
        The strength. Without `eigenvalue`, it is the limit for small eigenvalues, `1 / (2 * steps * learning_rate)`.

    Raises:
        KerasregError: If `learning_rate` or `steps` is not positive.

    Example:
        >>> kr.theory.equivalent_l2(0.1, 100)
        0.05
    """
    check_number("`learning_rate`", learning_rate, positive=True)
    check_count("`steps`", steps)
    if not eigenvalue:
        return 1 / (2 * steps * learning_rate)
    residual_factor = (1 - learning_rate * eigenvalue) ** steps
    return eigenvalue * residual_factor / (1 - residual_factor) / 2


def effective_parameters(hessian: ArrayLike, strength: float) -> float:
    """Compute the effective degrees of freedom under `kr.L2(strength)`.

    Args:
        hessian: The Hessian of the loss: a symmetric positive semidefinite matrix.
        strength: The strength of the penalty.

    Returns:
        `sum(eigenvalue / (eigenvalue + 2 * strength))`.

    Raises:
        KerasregError: If `hessian` is not symmetric positive semidefinite, or `strength` is negative.

    Example:
        >>> kr.theory.effective_parameters([[1, 0], [0, 3]], 0.5)
        1.25
    """
    return float(_compute_shrinkage(_decompose_hessian(hessian)[0], strength).sum())


def dropout_optimum(x: ArrayLike, y: ArrayLike, rate: float) -> np.ndarray:
    """Compute the optimum of linear regression under `kr.Dropout(rate, where="input")` (Srivastava et al., 2014).

    Args:
        x: The inputs, with shape `(rows, features)`.
        y: One target for each row.
        rate: The dropout rate.

    Returns:
        The ridge regression weights for the penalty `rate / (1 - rate) * sum(x[:, i]**2)` on weight `i`.

    Raises:
        KerasregError: If `rate` is not in [0, 1).

    Example:
        >>> kr.theory.dropout_optimum([[1], [2]], [2, 4], 0.5)
        array([1.])
    """
    inputs = np.asarray(x, float)
    gram_matrix = inputs.T @ inputs
    drop_odds = rate / (1 - check_number("`rate`", rate, below=1))
    return np.linalg.lstsq(gram_matrix + drop_odds * np.diag(np.diag(gram_matrix)), inputs.T @ np.ravel(y))[0]


def _decompose_hessian(hessian: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.asarray(hessian, float)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or not np.allclose(matrix, matrix.T):
        raise KerasregError(f"`hessian` must be a symmetric matrix. Received: an array with shape {matrix.shape}")
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    tolerance = len(eigenvalues) * np.finfo(float).eps * np.abs(eigenvalues).max()
    if eigenvalues.min() < -1e-6 * np.abs(eigenvalues).max():
        raise KerasregError(f"`hessian` must have no negative eigenvalue. Received: eigenvalue {eigenvalues.min():.3g}")
    return np.where(eigenvalues > tolerance, eigenvalues, 0.0), eigenvectors


def _compute_shrinkage(eigenvalues: np.ndarray, strength: float) -> np.ndarray:
    denominators = eigenvalues + 2 * check_number("`strength`", strength)
    return np.divide(eigenvalues, denominators, out=np.zeros_like(eigenvalues), where=denominators > 0)
