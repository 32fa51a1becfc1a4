"""Identification of kernels among a layer's weights, and of their axes."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import keras
from keras import layers, ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.graph.traversal import is_normalization, list_layers

# Attention biases, PReLU slopes and some scales have rank 2 or more, so they are excluded by name.
_NON_KERNEL_NAME = re.compile(r"(^|_)(bias(es)?|gamma|beta|alpha)($|_)", re.IGNORECASE)
# Matched against names in lower case without separators, so `pos_embed` and `PosEmbed` are the same.
_POSITION_OR_TOKEN_NAME = re.compile(
    r"(?<!and)pos(ition(al|s)?)?(\dd)?(emb|enc|table|bias|weight)|emb(ed(ding)?s?)?pos(ition|$)"
    r"|relpos|relative(pos|emb|attentionbias)|(cls|class|dist(illation)?|mask|reg(ister)?|storage|query)tokens?\d*$"
    r"|^(learn(ed|able)|abs(olute)?)?(pos|position(al|s)?|w?pe|cls|registers)\d*$"
)
TRANSPOSED_LAYERS = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
DEPTHWISE_LAYERS = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A weight that multiplies a layer's inputs: a dense, convolution or recurrent kernel, or an embedding table.

    Biases and normalization parameters are not kernels. `KernelTechnique.kernels` lists the selected kernels.

    Attributes:
        variable: The weight.
        layer: The layer that owns `variable`.

    Example:
        >>> network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(4, 3)])
        >>> (kernel,) = kr.regularize(network, [kr.L2()]).techniques[0].kernels
        >>> tuple(kernel.variable.shape), kernel.incoming_axes, kernel.outgoing_axes
        ((3, 3, 1, 4), (0, 1, 2), (0, 1, 3))
    """

    variable: keras.Variable
    layer: keras.Layer

    @property
    def lora_factors(self) -> list[keras.Variable]:
        """The two matrices whose product LoRA adds to `variable`, or an empty list."""
        names = [f"lora_{self.variable.name}_{suffix}" for suffix in "ab"]
        return [getattr(self.layer, name) for name in names if hasattr(self.layer, name)]

    @property
    def is_integer_quantized(self) -> bool:
        """Whether the layer stores integers. A float8 layer stores, and trains, a floating-point kernel."""
        return self.layer.quantization_mode not in (None, "float8")

    @property
    def is_auxiliary(self) -> bool:
        """Whether `variable` is a float8 scale or amax history, or a LoRA factor of a floating-point kernel."""
        is_factor = getattr(self.layer, "lora_enabled", False) and self.variable.name.startswith("lora_")
        return self.variable.overwrite_with_gradient or (is_factor and not self.is_integer_quantized)

    @property
    def is_trainable(self) -> bool:
        """Whether training changes the effective kernel. `quantize` may have removed `variable` from the layer."""
        if self.is_integer_quantized:
            return any(variable.name.startswith("lora_") for variable in self.layer.trainable_weights)
        return not self.is_auxiliary and any(variable.trainable for variable in (self.variable, *self.lora_factors))

    def compute_value(self, read_value: Callable[[keras.Variable], Tensor] = lambda variable: variable) -> Tensor:
        """Return the effective kernel: `variable` plus the scaled product of its LoRA factors, if any.

        Args:
            read_value: Maps a variable to the value to use for it. By default, its current value.

        Returns:
            A tensor with the shape of `variable`.
        """
        value, factors = read_value(self.variable), [read_value(factor) for factor in self.lora_factors]
        if not factors or any(factor is None for factor in factors):
            return value
        return ops.add(value, self.layer.lora_alpha / self.layer.lora_rank * ops.matmul(*factors))

    @property
    def incoming_axes(self) -> tuple[int, ...]:
        """The axes that one unit's incoming weights span. For an embedding, a unit is one token's vector."""
        rank = self.variable.ndim
        if isinstance(self.layer, layers.EinsumDense) and self.variable.name == "kernel":
            kernel_subscripts, output_subscripts = self.layer.equation.split(",")[1].split("->")
            return tuple(axis for axis, subscript in enumerate(kernel_subscripts) if subscript not in output_subscripts)
        if isinstance(self.layer, layers.Embedding) or rank == 1:
            return (rank - 1,)
        if self._is_depthwise:
            return tuple(range(rank - 2))
        if isinstance(self.layer, TRANSPOSED_LAYERS):
            return (*range(rank - 2), rank - 1)
        return tuple(range(rank - 1))

    @property
    def outgoing_axes(self) -> tuple[int, ...]:
        """The axes that one input feature's outgoing weights span."""
        rank = self.variable.ndim
        if isinstance(self.layer, layers.Embedding):
            return (1,)
        if isinstance(self.layer, layers.EinsumDense):
            return tuple(axis for axis in range(rank) if axis not in self.incoming_axes)
        feature_axis = rank - 1 if isinstance(self.layer, TRANSPOSED_LAYERS) else max(rank - 2, 0)
        return tuple(axis for axis in range(rank) if axis != feature_axis)

    @property
    def reads_layer_inputs(self) -> bool:
        """Whether the kernel multiplies the layer's inputs, rather than a recurrent state or intermediate result."""
        return self.variable.name not in ("recurrent_kernel", "pointwise_kernel")

    @property
    def _is_depthwise(self) -> bool:
        return isinstance(self.layer, DEPTHWISE_LAYERS) or self.variable.name == "depthwise_kernel"


def get_own_kernels(layer: keras.Operation) -> list[Kernel]:
    """Return the kernels of `layer`, including frozen ones and excluding those of its sublayers."""
    if is_normalization(layer):
        return []
    return [Kernel(variable, layer) for variable in compat.get_own_parameters(layer) if _is_kernel(variable)]


def collect_kernels(parents: Iterable[keras.Operation]) -> list[Kernel]:
    """Return the unique kernels of `parents` and their descendants, including integer-quantized ones."""
    kernels_by_id: dict[int, Kernel] = {}
    for layer in (layer for parent in parents for layer in list_layers(parent)):
        for kernel in get_own_kernels(layer) or _get_integer_kernels(layer):
            kernels_by_id.setdefault(id(kernel.variable), kernel)
    return list(kernels_by_id.values())


def has_trainable_kernel(layer: keras.Operation) -> bool:
    return any(kernel.is_trainable for kernel in collect_kernels([layer]))


def find_position_and_token_tables(model: keras.Model) -> set[int]:
    """Return the ids of the position tables and learned tokens, which are added to activations as biases are.

    They are matched by the name of the variable, of a layer with no other kernel, of that layer's class, or of an
    attribute that refers to the variable or the layer.
    """
    attribute_names = defaultdict(list)
    for name, value in (item for layer in list_layers(model) for item in vars(layer).items()):
        attribute_names[id(value)].append(name)
    table_ids = set()
    for layer in list_layers(model):
        variables = [kernel.variable for kernel in get_own_kernels(layer) if not kernel.is_auxiliary]
        layer_names = [layer.name, type(layer).__name__, *attribute_names[id(layer)]] if len(variables) == 1 else []
        for variable in variables:
            variable_names = [variable.name, *attribute_names[id(variable)]]
            names = [re.sub(r"[\W_]", "", name.lower()) for name in variable_names + layer_names]
            # With several rows, a `class_embedding` is a lookup table of labels.
            is_token = math.prod(variable.shape[:-1]) == 1 and re.search("cls|classemb|token", " ".join(names))
            is_projection = re.search("kernel|proj", " ".join(variable_names))
            if not is_projection and (is_token or any(map(_POSITION_OR_TOKEN_NAME.search, names))):
                table_ids.add(id(variable))
    return table_ids


def _get_integer_kernels(layer: keras.Operation) -> list[Kernel]:
    if not isinstance(layer, layers.Dense | layers.EinsumDense | layers.Embedding) or not layer.quantization_mode:
        return []
    return [Kernel(variable, layer) for variable in layer.weights if variable.name.endswith(("kernel", "embeddings"))]


def _is_kernel(variable: keras.Variable) -> bool:
    if not keras.backend.is_float_dtype(variable.dtype) or _NON_KERNEL_NAME.search(variable.name):
        return False
    return sum(size > 1 for size in variable.shape) > 1 or variable.ndim == 2 or "kernel" in variable.name
