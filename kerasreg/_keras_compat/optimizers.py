"""The private state of optimizers."""

import keras

from kerasreg._backend.scopes import suspend_stateless_scope


def get_assigned_optimizer(optimizer: keras.optimizers.MultiOptimizer, variable: keras.Variable) -> keras.Optimizer:
    """Return the sub-optimizer of `variable`. Before `build`, a callable map may return a new instance on each call."""
    if not optimizer.built:
        return optimizer._optimizer_map(variable)
    with suspend_stateless_scope():
        return optimizer.optimizers[optimizer._var_to_optimizer_idx[optimizer._var_key(variable)]]


def get_optimizer_slot(optimizer: keras.Optimizer, name: str, variable: keras.Variable) -> keras.Variable:
    """Return the slot of `variable`: "velocities", "velocity_hats", "accumulators" or the moving average."""
    # On TensorFlow, the index is keyed by the `tf.Variable`, which a stateless scope hides.
    with suspend_stateless_scope():
        return getattr(optimizer, f"_{name}")[optimizer._get_variable_index(variable)]


def get_learning_rate_source(optimizer: keras.Optimizer) -> object:
    """Return the variable, schedule or function that defines `learning_rate`."""
    return optimizer._learning_rate


def uses_weight_decay(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Return whether the optimizer's own `weight_decay` applies to `variable`."""
    return optimizer._use_weight_decay(variable)


def get_ema_variable(optimizer: keras.Optimizer, variable: keras.Variable) -> keras.Variable:
    return get_optimizer_slot(optimizer, "model_variables_moving_average", variable)


def uses_ema(optimizer: keras.Optimizer | None) -> bool:
    """Return whether `optimizer`, or any optimizer inside it, has `use_ema=True`."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return any(getattr(component, "use_ema", False) for component in getattr(optimizer, "optimizers", [optimizer]))
