"""Hyperparameters that can be assigned or scheduled after a step has been traced."""

import math
import weakref
from collections.abc import Callable
from typing import Any, TypedDict, Unpack, cast

import keras
import numpy as np
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from kerasreg._backend import Tensor, backend
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice, check_number

type FloatOrSchedule = float | LearningRateSchedule
type Listener = weakref.WeakMethod[Callable[[], None]]

# The value of a variable whose hyperparameter is a schedule. Valid values are not negative.
_SCHEDULE_SENTINEL = -1.0


class Bounds(TypedDict, total=False):
    """The keyword arguments of `check_number`."""

    below: float
    at_most: float
    positive: bool


def _call_listeners(listeners: list[Listener]) -> None:
    for listener in listeners:
        if method := listener():
            method()


class HyperparameterVariable:
    """The value of one hyperparameter, mirrored in a variable so that traced code reads each assignment."""

    def __init__(self, label: str, bounds: Bounds, accepts_schedule: bool) -> None:
        self.label, self.bounds, self.accepts_schedule = label, bounds, accepts_schedule
        self.value: FloatOrSchedule = 0.0
        self.variable = keras.Variable("zeros", shape=(), dtype="float32", trainable=False, autocast=False)
        self._schedule: LearningRateSchedule | None = None
        self._assignment_listeners: list[Listener] = []
        self._schedule_listeners: list[Listener] = []

    def assign(self, value: FloatOrSchedule) -> None:
        is_schedule = self.accepts_schedule and isinstance(value, LearningRateSchedule)
        if is_schedule:
            check_number(f"The first value of {self.label}", float(cast(Any, value)(0)), **self.bounds)
        self.value = value if is_schedule else check_number(self.label, value, **self.bounds)
        _call_listeners(self._assignment_listeners)
        self.variable.assign(_SCHEDULE_SENTINEL if is_schedule else self.value)
        if is_schedule and value is not self._schedule:
            self._schedule = value
            _call_listeners(self._schedule_listeners)

    def sync_value(self) -> None:
        """Update `value` after a direct assignment to `variable`."""
        stored_value = self.variable.numpy()
        if stored_value == _SCHEDULE_SENTINEL:
            if self._schedule is None:
                raise KerasregError(f"{self.label} was a schedule in the restored state. Assign it before `fit`.")
            self.value = self._schedule
        elif self.value is self._schedule or stored_value != np.float32(self.value):
            self.value = float(str(stored_value))

    def add_listeners(self, before_assignment: Callable[[], None], on_new_schedule: Callable[[], None]) -> None:
        """Register two methods of a model, by weak reference. A new schedule requires the model to retrace."""
        self._assignment_listeners.append(weakref.WeakMethod(before_assignment))
        self._schedule_listeners.append(weakref.WeakMethod(on_new_schedule))

    def compute_value(self, step: Tensor) -> Tensor:
        """Return the float32 value at `step`. A scheduled value is clipped to the bounds."""
        stored_value = ops.convert_to_tensor(self.variable.value)
        if self._schedule is None:
            return stored_value
        max_value = min(self.bounds.get("at_most", math.inf), self.bounds.get("below", math.inf) - 1e-3)
        min_value = keras.config.epsilon() if self.bounds.get("positive") else 0.0
        scheduled_value = ops.clip(ops.cast(self._schedule(step), "float32"), min_value, max_value)
        return ops.where(stored_value == _SCHEDULE_SENTINEL, scheduled_value, stored_value)


class Hyperparameter:
    """A descriptor for a strength, rate or other non-negative number of a technique.

    Declare it as a class attribute, and assign it in `__init__`. Its value is a number or a
    `keras.optimizers.schedules.LearningRateSchedule` of the step count. Each assignment is validated, and takes
    effect in a model that is already training. Assigning a number causes no retracing.

    In a hook, read it with `self.get_hyperparameter(name, step.count)`. The attribute itself returns the Python
    value, which a traced step would treat as a constant.

    Args:
        **bounds: `below` is an exclusive upper bound, and `at_most` an inclusive one. `positive=True` excludes 0.

    Raises:
        KerasregError: On assignment of a value that is negative, not finite or out of bounds.

    Example:
        >>> class Shrink(kr.KernelTechnique):
        ...     rate = kr.Hyperparameter(below=1)
        ...
        ...     def __init__(self, rate=0.01, where=None, name=None):
        ...         super().__init__(where, name)
        ...         self.rate = rate
        ...
        ...     def on_update_end(self, update):
        ...         rate = self.get_hyperparameter("rate", update.step.count)
        ...         for kernel in self.kernels:
        ...             update.assign(kernel.variable, (1 - rate) * kernel.variable)
        >>> technique = Shrink(keras.optimizers.schedules.CosineDecay(0.5, decay_steps=100))
        >>> float(technique.get_hyperparameter("rate", 0))
        0.5
        >>> technique.rate = 0.25
        >>> float(technique.get_hyperparameter("rate", 0))
        0.25
    """

    def __init__(self, **bounds: Unpack[Bounds]) -> None:
        self.bounds = bounds

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: "HyperparameterMixin | None", owner: type | None = None) -> Any:
        if instance is None or self.name not in instance.hyperparameters:
            return self
        return instance.hyperparameters[self.name].value

    def __set__(self, instance: "HyperparameterMixin", value: FloatOrSchedule) -> None:
        if self.name not in instance.hyperparameters:
            label = f"{type(instance).__name__}'s `{self.name}`"
            instance.hyperparameters[self.name] = HyperparameterVariable(label, self.bounds, instance.accepts_schedules)
        elif not isinstance(instance, keras.Layer):
            backend.clear_traces()
        instance.hyperparameters[self.name].assign(value)


class HyperparameterMixin:
    """A base class for objects with `Hyperparameter` attributes."""

    accepts_schedules = False

    @property
    def hyperparameters(self) -> dict[str, HyperparameterVariable]:
        """The variable of each assigned hyperparameter, by name."""
        # `vars` bypasses Keras's attribute tracking, which would save the variables as weights.
        return vars(self).setdefault("_hyperparameters", {})

    def sync_hyperparameters(self) -> None:
        """Update the attributes after their variables were restored from a saved state."""
        for hyperparameter in self.hyperparameters.values():
            hyperparameter.sync_value()

    def get_hyperparameter(self, name: str, step: Tensor = None) -> Tensor:
        """Return the current value of a hyperparameter as a tensor, for use in traced code.

        Args:
            name: The name of a `Hyperparameter` attribute.
            step: The step count at which to evaluate a schedule: `step.count` in a hook.

        Returns:
            A float32 scalar.

        Raises:
            KerasregError: If there is no such hyperparameter.
        """
        check_choice(f"hyperparameter of {type(self).__name__}", name, self.hyperparameters)
        return self.hyperparameters[name].compute_value(step)


class HyperparameterLayer(HyperparameterMixin, keras.layers.Layer):
    """A layer whose hyperparameters, like its seeds, are in `variables` but not in `weights`."""

    @property
    def variables(self) -> list[keras.Variable]:
        return super().variables + [hyperparameter.variable for hyperparameter in self.hyperparameters.values()]
