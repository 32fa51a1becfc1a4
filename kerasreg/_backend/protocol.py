"""The operations that a backend provides. The defaults assume one replica and a compiler that fuses operations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np

# The backends' tensor classes have no common base class.
type Tensor = Any
# A tensor or array, or any nesting of lists, tuples and dicts of them, as `keras.tree` accepts.
type Nest = Any
type Logs = dict[str, Tensor]
type ScopeFactory = Callable[[], AbstractContextManager[object]]

_REQUIRES_TENSORFLOW = "This operation requires the TensorFlow backend."


class Backend(Protocol):
    out_of_memory_errors: tuple[type[Exception], ...] = (MemoryError,)
    worker_errors: tuple[type[Exception], ...] = ()

    # Steps

    def run_step(self, model: keras.Model, step: Callable[[Nest], Logs], arguments: Sequence[Nest]) -> Nest:
        """Run `step(data)` with the signature of this backend's `train_step`, which received `arguments`."""

    def compute_gradients[T](
        self, function: Callable[[], tuple[Tensor, T]], variables: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], T]:
        """Return the gradients of `function`'s first result, which may be None, and its second result."""

    def apply_gradients(
        self, optimizer: keras.Optimizer, gradients: Sequence[Tensor], variables: Sequence[keras.Variable]
    ) -> None:
        """Apply one optimizer update, also inside a stateless scope."""

    def read_value(self, variable: keras.Variable | Tensor) -> Tensor:
        """Return the current value of `variable`, unaffected by later assignments."""

    def sync_variables(self, model: keras.Model) -> None:
        """Copy the state of a running `fit` back to the variables of `model`."""
        return

    def reuse_freed_memory(self) -> None:
        """Prevent glibc from returning each step's temporary buffers to the system, which causes page faults.

        glibc retains twice the size of the largest freed block under 32 MiB, so this method frees a 30 MiB block.
        """
        np.empty(30 * 2**20, "uint8")

    # Tensors

    def convert_to_dense(self, gradient: Tensor) -> Tensor:
        return gradient

    def is_dense(self, x: Tensor) -> bool:
        return True

    def gather_rows(self, params: Tensor, indices: Tensor) -> Tensor:
        """Return `ops.take` along the first axis, without its handling of negative indices."""

    def sample_bits(self, row_count: Tensor, key: Tensor, dtype: str = "uint8") -> Tensor:
        """Return `row_count` rows of 32 random bits, as uint8 or uint16."""

    # Tracing

    def find_connected_inputs(
        self, function: Callable[[Nest, list[Tensor]], Nest], input_specs: Nest, scalar_count: int
    ) -> list[bool]:
        """Return whether each of `scalar_count` scalars reaches `function(inputs, scalars)`, by tracing only."""

    def compile_function(self, function: Callable[..., Nest]) -> Callable[..., Nest]:
        """Compile `function` if the backend can do so without freezing the variables that it reads."""
        return function

    def enter_eager_scope(self) -> AbstractContextManager[None]:
        """Suspend the current trace, to create and initialize variables."""

    def is_under_xla(self) -> bool: ...

    def clear_traces(self) -> None:
        """Discard cached traces, which may contain the values of variables that no layer owns."""
        return

    # CPU kernels, which callers use only if `has_cpu_kernels` returns True

    def has_cpu_kernels(self) -> bool:
        return False

    def has_bfloat16(self) -> bool:
        """Return whether matrix products are faster in bfloat16 on this CPU."""
        return False

    def call_fused[T](self, function: Callable[..., T], *arguments: Nest) -> T:
        """Call `function` with its elementwise operations fused into one pass over memory."""
        return function(*arguments)

    def add_bias(self, x: Tensor, bias: Tensor, data_format: str) -> Tensor:
        """Add a float32 `bias` to a bfloat16 `x`, with the bias gradient summed in float32."""
        raise RuntimeError(_REQUIRES_TENSORFLOW)

    def strip_upcast(self, x: Tensor) -> Tensor:
        """Return the bfloat16 tensor that `x` was cast from, or else `x`."""
        return x

    def apply_fused_batch_norm(self, x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> Sequence[Tensor]:
        """Return the normalized feature maps, the batch mean and the biased batch variance."""
        raise RuntimeError(_REQUIRES_TENSORFLOW)

    # Input pipelines

    def supports_host_batches(self, model: keras.Model) -> bool:
        """Return whether the steps of `model` can read NumPy batches directly, without `tf.data`."""
        return False

    def create_host_batches(
        self, make_iterator: Callable[[], Iterator[Nest]], has_uniform_batch_size: bool
    ) -> Iterable[Nest]:
        """Return a substitute for a dataset. `has_uniform_batch_size` states that all batches have the same size."""
        raise RuntimeError(_REQUIRES_TENSORFLOW)

    def wrap_host_batches(
        self, model: keras.Model, step: Callable[[Nest], Logs], keras_function: Callable[..., Nest]
    ) -> Callable[..., Nest]:
        """Extend Keras's function from an iterator to logs, so that it also accepts host batches."""
        return keras_function

    def create_dataset(self, make_iterator: Callable[[], Iterator[Nest]], specs: Nest) -> Iterable[Nest]:
        """Return a dataset that prefetches the batches of `make_iterator()`."""
        return make_iterator()

    def disable_warm_start(self, dataset: Iterable[Nest]) -> Iterable[Nest]:
        """Return a dataset that reads nothing until its first batch is requested."""
        return dataset

    def run_exported_model(self, path: Path, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return the named outputs of a SavedModel directory or a LiteRT file with one input."""
        raise RuntimeError(_REQUIRES_TENSORFLOW)

    # Replicas and workers

    def has_strategy(self) -> bool:
        return False

    def get_replica_count(self) -> int:
        """Return the number of replicas that share the step being traced."""
        return 1

    def get_replica_index(self) -> Tensor:
        return 0

    def sum_over_replicas(self, values: Nest) -> Nest:
        return values

    def get_strategy_scope(self, model: keras.Model) -> AbstractContextManager[object]:
        """Return the scope in which to create variables for `model`."""
        return nullcontext()

    def get_local_batch(self, model: keras.Model, batch: Nest) -> Nest:
        """Return one replica's shard of a distributed batch."""
        return batch

    def join_cluster(self) -> tuple[ScopeFactory, bool]:
        """Join the cluster in TF_CONFIG, if any. Return the model creation scope and an `is_chief` flag."""
        return nullcontext, True

    def is_chief(self, model: keras.Model) -> bool:
        return True

    def is_equal_on_workers(self, model: keras.Model, number: int) -> bool:
        """Return whether all workers pass the same `number`. This is a barrier."""
        return True
