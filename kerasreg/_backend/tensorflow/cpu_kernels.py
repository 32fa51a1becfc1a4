"""Faster kernels for TensorFlow's default executor on a CPU. They are not used under XLA or on a GPU."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from kerasreg._backend.protocol import Backend, Nest, Tensor
from kerasreg._backend.scopes import is_stateless


@functools.cache
def _has_bfloat16_instructions() -> bool:
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.is_file() and bool(re.search(r"\b(avx512|amx)_bf16\b", cpu_info.read_text("utf-8")))


class CpuKernelsMixin(Backend):
    def has_cpu_kernels(self) -> bool:
        return not (tf.executing_eagerly() or self.is_under_xla() or tf.config.get_visible_devices("GPU"))

    def has_bfloat16(self) -> bool:
        # Without oneDNN, TensorFlow emulates bfloat16, and accumulates filter gradients in it.
        return _has_bfloat16_instructions() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"

    def call_fused[T](self, function: Callable[..., T], *arguments: Nest) -> T:
        # A stateless scope cannot record the assignments of a nested graph.
        if is_stateless():
            return function(*arguments)
        return tf.function(function, autograph=False, jit_compile=True)(*arguments)

    def add_bias(self, x: Tensor, bias: Tensor, data_format: str) -> Tensor:
        is_channels_last = data_format == "channels_last"
        reduced_axes = list(range(len(x.shape) - 1)) if is_channels_last else [0, *range(2, len(x.shape))]

        # `BiasAddGrad` would sum the gradient in bfloat16.
        @tf.custom_gradient
        def add_with_gradient(x: Tensor, bias: Tensor) -> Nest:
            outputs = tf.nn.bias_add(x, tf.cast(bias, x.dtype), "N...C" if is_channels_last else "NC...")
            return outputs, lambda gradient: (gradient, tf.reduce_sum(tf.cast(gradient, bias.dtype), reduced_axes))

        return add_with_gradient(x, tf.convert_to_tensor(bias))

    def strip_upcast(self, x: Tensor) -> Tensor:
        is_upcast = tf.is_symbolic_tensor(x) and x.op.type == "Cast" and x.op.inputs[0].dtype == tf.bfloat16
        return x.op.inputs[0] if is_upcast and x.dtype == tf.float32 else x

    def apply_fused_batch_norm(self, x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> Sequence[Tensor]:
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, epsilon=epsilon)
        sample_count = tf.cast(tf.size(x, tf.int64) // x.shape[-1], tf.float32)
        return outputs, mean, variance * ((sample_count - 1) / sample_count)
