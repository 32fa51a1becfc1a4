"""TensorFlow's steps, tensors and tracing."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kerasreg._backend.protocol import Logs, Nest, Tensor
from kerasreg._backend.scopes import is_stateless
from kerasreg._backend.tensorflow.cpu_kernels import CpuKernelsMixin
from kerasreg._backend.tensorflow.distribution import DistributionMixin, count_workers
from kerasreg._backend.tensorflow.input_pipelines import InputPipelinesMixin
from kerasreg._backend.tensorflow.stateless_optimizer import apply_stateless


class TensorFlowBackend(CpuKernelsMixin, DistributionMixin, InputPipelinesMixin):
    out_of_memory_errors = (MemoryError, tf.errors.ResourceExhaustedError)

    def run_step(self, model: keras.Model, step: Callable[[Nest], Logs], arguments: Sequence[Nest]) -> Nest:
        logs = step(*arguments)
        if count_workers(model) == 1:
            return logs
        # Keras averages the workers' logs over their first axis, which a scalar lacks.
        return {name: tf.expand_dims(value, 0) for name, value in logs.items()}

    def compute_gradients[T](
        self, function: Callable[[], tuple[Tensor, T]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], T]:
        # In a stateless scope the values are tensors, which the tape does not watch by default.
        values = [variable.value for variable in variables]
        with tf.GradientTape() as tape:
            tape.watch(values if is_stateless() else [])
            loss, auxiliary_result = function()
        return (tape.gradient(loss, values) if values else []), auxiliary_result

    def apply_gradients(
        self, optimizer: keras.Optimizer, gradients: Sequence[Tensor], variables: Sequence[keras.Variable]
    ) -> None:
        if is_stateless():
            apply_stateless(optimizer, list(gradients), list(variables))
        else:
            optimizer.apply(list(gradients), list(variables))

    def read_value(self, variable: keras.Variable | Tensor) -> Tensor:
        return tf.convert_to_tensor(variable)

    def convert_to_dense(self, gradient: Tensor) -> Tensor:
        return tf.convert_to_tensor(gradient)

    def is_dense(self, x: Tensor) -> bool:
        return isinstance(x, tf.Tensor)

    def gather_rows(self, params: Tensor, indices: Tensor) -> Tensor:
        return tf.gather(params, indices)

    def sample_bits(self, row_count: Tensor, key: Tensor, dtype: str = "uint8") -> Tensor:
        return tf.bitcast(tf.random.stateless_uniform([row_count], key, None, None, tf.int32), dtype)

    def find_connected_inputs(
        self, function: Callable[[Nest, list[Tensor]], Nest], input_specs: Nest, scalar_count: int
    ) -> list[bool]:
        is_connected: list[bool] = []

        def trace_gradients(inputs: Nest) -> None:
            scalars = [tf.constant(0.0) for _ in range(scalar_count)]
            outputs = [output for output in keras.tree.flatten(function(inputs, scalars)) if output.dtype.is_floating]
            # A gradient tape records nothing under `enter_eager_scope`.
            is_connected[:] = [gradient is not None for gradient in tf.gradients(outputs, scalars)]

        specs = keras.tree.map_structure(lambda spec: tf.TensorSpec(spec.shape, spec.dtype), input_specs)
        tf.function(trace_gradients, autograph=False).get_concrete_function(specs)
        return is_connected

    def compile_function(self, function: Callable[..., Nest]) -> Callable[..., Nest]:
        return tf.function(function, autograph=False, reduce_retracing=True)

    def enter_eager_scope(self) -> AbstractContextManager[None]:
        return tf.init_scope()

    def is_under_xla(self) -> bool:
        return tf.__internal__.get_enclosing_xla_context() is not None

    def run_exported_model(self, path: Path, x: np.ndarray) -> dict[str, np.ndarray]:
        if path.is_dir():
            model = tf.saved_model.load(str(path))
            return {name: value.numpy() for name, value in model.signatures["serving_default"](tf.constant(x)).items()}
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(path)).get_signature_runner("serving_default")
        return runner(**dict.fromkeys(runner.get_input_details(), x))
