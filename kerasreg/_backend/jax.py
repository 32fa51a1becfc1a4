"""The JAX backend. Steps are written with variable assignments, which stateless scopes make pure."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import jax
import keras
from keras import ops

from kerasreg._backend.protocol import Backend, Logs, Nest, Tensor
from kerasreg._backend.scopes import NestedScope, call_stateless

# Replaces unknown dimensions while tracing.
_PLACEHOLDER_SIZE = 32


class JaxBackend(Backend):
    """JAX distributes one program over whole batches, so the replica count of a step is 1."""

    def run_step(self, model: keras.Model, step: Callable[[Nest], Logs], arguments: Sequence[Nest]) -> Nest:
        state, data = arguments
        variables = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
        if len(state) > len(variables):
            variables.insert(2, model.optimizer.variables)
        return call_stateless(lambda: step(data), tuple(variables), state)

    def compute_gradients[T](
        self, function: Callable[[], tuple[Tensor, T]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], T]:
        updated_variables: list[keras.Variable] = []

        def call_pure(values: list[Tensor]) -> tuple[Tensor, Nest]:
            with NestedScope(list(zip(variables, values, strict=True))) as scope:
                loss, auxiliary_result = function()
            updated_variables.extend(variable for variable, _ in scope.updates.values())
            return loss, (auxiliary_result, [value for _, value in scope.updates.values()])

        gradients, (auxiliary_result, updates) = jax.grad(call_pure, has_aux=True)([*map(self.read_value, variables)])
        for variable, value in zip(updated_variables, updates, strict=True):
            variable.assign(value)
        return gradients, auxiliary_result

    def apply_gradients(
        self, optimizer: keras.Optimizer, gradients: Sequence[Tensor], variables: Sequence[keras.Variable]
    ) -> None:
        optimizer_state, values = ([*map(self.read_value, group)] for group in (optimizer.variables, variables))
        values, optimizer_state = optimizer.stateless_apply(optimizer_state, list(gradients), values)
        for variable, value in zip([*variables, *optimizer.variables], [*values, *optimizer_state], strict=True):
            variable.assign(value)

    def read_value(self, variable: keras.Variable | Tensor) -> Tensor:
        return variable.value if isinstance(variable, keras.Variable) else ops.convert_to_tensor(variable)

    def sync_variables(self, model: keras.Model) -> None:
        model.state_sync()

    def gather_rows(self, params: Tensor, indices: Tensor) -> Tensor:
        return params[indices]

    def sample_bits(self, row_count: Tensor, key: Tensor, dtype: str = "uint8") -> Tensor:
        return jax.random.bits(key, (row_count, 4 // jax.numpy.dtype(dtype).itemsize), dtype)

    def find_connected_inputs(
        self, function: Callable[[Nest, list[Tensor]], Nest], input_specs: Nest, scalar_count: int
    ) -> list[bool]:
        def convert_spec(spec: keras.KerasTensor) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct([size or _PLACEHOLDER_SIZE for size in spec.shape], spec.dtype)

        trace = jax.make_jaxpr(lambda scalars, inputs: function(inputs, scalars))
        jaxpr = trace([0.0] * scalar_count, keras.tree.map_structure(convert_spec, input_specs)).jaxpr
        live_ids = set(map(id, jaxpr.outvars))
        for equation in reversed(jaxpr.eqns):
            if live_ids.intersection(map(id, equation.outvars)):
                live_ids.update(map(id, equation.invars))
        return [id(scalar) in live_ids for scalar in jaxpr.invars[:scalar_count]]

    def enter_eager_scope(self) -> AbstractContextManager[None]:
        return jax.core.eval_context()

    def is_under_xla(self) -> bool:
        return True

    def clear_traces(self) -> None:
        jax.clear_caches()
