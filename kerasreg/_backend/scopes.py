"""Stateless scopes, which turn variable assignments into return values. They use private names of Keras."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
from keras.src.backend.common import global_state
from keras.src.backend.common.stateless_scope import get_stateless_scope

from kerasreg._backend.protocol import Nest, Tensor


class NestedScope(keras.StatelessScope):
    """A `StatelessScope` that inherits the values of the enclosing scope and records its assignments."""

    def __init__(self, values: Sequence[tuple[keras.Variable, Tensor]]) -> None:
        super().__init__(collect_losses=True)
        outer_scope = get_stateless_scope()
        self.state_mapping = dict(outer_scope.state_mapping) if outer_scope else {}
        self.state_mapping.update((id(variable), value) for variable, value in values)
        self.updates: dict[int, tuple[keras.Variable, Tensor]] = {}

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        super().add_update(update)
        self.updates[id(update[0])] = update

    def propagate_updates(self, owner: keras.Layer) -> None:
        """After the scope has exited, reapply its assignments and add its `add_loss` terms to `owner`."""
        for variable, value in self.updates.values():
            variable.assign(value)
        if outer_scope := get_stateless_scope():
            # Inside a scope, each layer still tracks the IDs of its own terms.
            outer_scope.losses.extend(self.losses)
        else:
            owner._losses.extend(self.losses)


def call_stateless[T](function: Callable[[], T], variables: Nest, values: Nest) -> tuple[T, Nest]:
    """Call `function` while `variables` read as `values`. Return its result and their updated values."""
    with NestedScope(list(zip(keras.tree.flatten(variables), keras.tree.flatten(values), strict=True))) as scope:
        result = function()
    return result, keras.tree.map_structure(scope.get_current_value, variables)


def is_stateless() -> bool:
    return get_stateless_scope() is not None


@contextlib.contextmanager
def suspend_stateless_scope() -> Iterator[None]:
    """Let assignments modify variables, even inside a stateless call."""
    scope = get_stateless_scope()
    global_state.set_global_attribute("stateless_scope", None)
    try:
        yield
    finally:
        global_state.set_global_attribute("stateless_scope", scope)
