"""The training step as a pure function of a `TrainState`, which can be looped over, compiled and vectorized."""

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Nest, Tensor, backend
from kerasreg._backend.protocol import Logs
from kerasreg._backend.scopes import call_stateless
from kerasreg.core.state import TrainState, get_hyperparameter_variables, get_state_variables
from kerasreg.training.regularized import Regularized


def create_train_state(model: Regularized, batch: Nest) -> tuple[TrainState, list[Tensor]]:
    """Build the compiled `model` for batches like `batch`, and return its current state and hyperparameters."""
    compat.build_trainer(model, batch)
    variables = get_state_variables(model), get_hyperparameter_variables(model)
    return keras.tree.map_structure(backend.read_value, variables)


def train_step(
    model: Regularized, state: TrainState, hyperparameters: list[Tensor], batch: Nest
) -> tuple[TrainState, Logs]:
    """Return the state after one step on `batch`, and the logs. `model` supplies the structure and is not modified."""
    variables = get_state_variables(model), get_hyperparameter_variables(model)
    logs, (state, _) = call_stateless(lambda: model.runner.train_step(batch), variables, (state, hyperparameters))
    return state, logs
