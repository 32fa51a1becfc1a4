"""Optimizer updates inside a stateless scope. Keras's TensorFlow optimizers assign to `tf.Variable`s directly."""

import contextlib
import functools

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.optimizer import TFOptimizer
from keras.src.optimizers.base_optimizer import BaseOptimizer

from kerasreg._backend.protocol import Tensor
from kerasreg_base.errors import KerasregError


class _StatelessOptimizer(TFOptimizer):
    """Restores the backend-independent methods, which assign to Keras variables and so respect the scope."""

    assign, assign_add, assign_sub = BaseOptimizer.assign, BaseOptimizer.assign_add, BaseOptimizer.assign_sub
    _apply_weight_decay, _backend_update_step = BaseOptimizer._apply_weight_decay, BaseOptimizer._backend_update_step

    def _var_key(self, variable: keras.Variable) -> str:
        return variable._value._unique_id


def apply_stateless(optimizer: keras.Optimizer, gradients: list[Tensor], variables: list[keras.Variable]) -> None:
    optimizers = [optimizer, *getattr(optimizer, "optimizers", ())]
    if hasattr(optimizer, "inner_optimizer") or any(
        component.gradient_accumulation_steps or component.ema_overwrite_frequency for component in optimizers
    ):
        raise KerasregError(
            "On TensorFlow, the pure `train_step` does not support loss scaling, `gradient_accumulation_steps` or "
            "`ema_overwrite_frequency`, whose conditional assignments cannot be returned from a `tf.cond`."
        )
    with contextlib.ExitStack() as stack:
        for component in optimizers:
            stack.callback(object.__setattr__, component, "__class__", type(component))
            object.__setattr__(component, "__class__", _create_stateless_class(component.__class__))
        dense_gradients = keras.tree.map_structure(tf.convert_to_tensor, gradients, none_is_leaf=False)
        optimizer.apply(dense_gradients, variables)


@functools.cache
def _create_stateless_class(optimizer_class: type) -> type:
    return type(optimizer_class.__name__, (optimizer_class, _StatelessOptimizer), {})
