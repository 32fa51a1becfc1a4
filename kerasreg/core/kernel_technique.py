"""The base class of techniques that act on kernels."""

from collections.abc import Callable, Sequence

import keras
from keras import ops
from keras.backend import is_float_dtype

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.technique import Technique
from kerasreg.graph.kernels import Kernel, collect_kernels, find_position_and_token_tables, get_own_kernels
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import LayerRef

_LORA_SUGGESTION = "Select other layers with where=. To decay the LoRA factors, use the optimizer's `weight_decay`."


class KernelState:
    """A state variable for each kernel, indexed by `Kernel`. Keras would wrap and sort a plain dict."""

    def __init__(self, variables: dict[int, keras.Variable]) -> None:
        self._variables = variables

    def __getitem__(self, kernel: Kernel) -> keras.Variable:
        return self._variables[id(kernel.variable)]

    def get(self, variable: keras.Variable) -> keras.Variable | None:
        """Return the state for `variable`, or None if `variable` was created after the state."""
        return self._variables.get(id(variable))


class KernelTechnique(Technique):
    """The base class of techniques that act on kernels, such as weight penalties and constraints.

    It implements `bind`, `validate` and `get_target_names`, so a subclass needs only a hook that uses `kernels`. An
    override of `bind` or `validate` must call `super()`. See `kr.Technique` for the hooks.

    `where` selects the kernels of the matched layers and their sublayers. The default is every kernel except position
    embeddings and learned tokens. A frozen kernel is skipped until it is unfrozen and the model is compiled again.

    Args:
        where: The layers whose kernels to act on, as for `kr.Technique`.
        name: The name under which the penalty is logged.

    Attributes:
        excludes_outputs: A class attribute. If true, the default selection excludes the output layers.
        all_kernels: The selected kernels, including those that `kernels` excludes, in the order of the stored state.

    Example:
        >>> class L4(kr.KernelTechnique):
        ...     strength = kr.Hyperparameter()
        ...
        ...     def __init__(self, strength=1e-4, where=None, name=None):
        ...         super().__init__(where, name)
        ...         self.strength = strength
        ...
        ...     def compute_weight_penalty(self, step):
        ...         total = self.sum_over_kernels(lambda kernel: keras.ops.sum(kernel.variable**4))
        ...         return self.get_hyperparameter("strength", step.count) * total
        >>> network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, kernel_initializer="ones")])
        >>> kr.regularize(network, [L4(0.5)]).penalties()
        {'l4': 3.0}
    """

    all_kernels: list[Kernel]
    _excluded_ids: frozenset[int] = frozenset()
    excludes_outputs = False

    def bind(self, model_info: ModelInfo) -> None:
        """Select the kernels. Call it through `super()` before using `kernels` or `add_kernel_state`."""
        candidates = [layer_ref for layer_ref in model_info.selectable_layers if collect_kernels([layer_ref.layer])]
        layer_refs = self.select_layers(candidates, "layers with kernels", self.get_default_layers)
        if self.selectors:
            kernels = collect_kernels(layer_ref.layer for layer_ref in layer_refs)
        else:
            # The default selection lists each kernel's own layer. Its sublayers could include an excluded output layer.
            kernels = [kernel for layer_ref in layer_refs for kernel in get_own_kernels(layer_ref.layer)]
            compat.set_untracked(self, _excluded_ids=frozenset(find_position_and_token_tables(model_info.model)))
        kernels_by_id = {id(kernel.variable): kernel for kernel in kernels if is_float_dtype(kernel.variable.dtype)}
        compat.set_untracked(self, all_kernels=list(kernels_by_id.values()))

    def get_default_layers(self) -> Sequence[LayerRef]:
        """Return the layers to act on if `where` is None. Override it to change the default."""
        if self.excludes_outputs:
            return self.model_info.get_layer_refs(self.model_info.find_hidden_kernel_layers())
        return [layer_ref for layer_ref in self.model_info.layer_refs if get_own_kernels(layer_ref.layer)]

    @property
    def kernels(self) -> list[Kernel]:
        """The selected kernels that are currently trainable."""
        trainable_kernels = (kernel for kernel in self.all_kernels if kernel.is_trainable)
        return [kernel for kernel in trainable_kernels if id(kernel.variable) not in self._excluded_ids]

    def validate(self, others: Sequence[Technique]) -> None:
        """Check the selected kernels.

        Raises:
            KerasregError: If none is trainable, or one belongs to a LoRA layer that the technique does not support.
        """
        for kernel in self.kernels:
            if kernel.is_integer_quantized:
                raise self.make_error(
                    f"cannot act on the effective kernel of the LoRA layer {kernel.layer.name!r}, which has "
                    f"quantization_mode={kernel.layer.quantization_mode!r}. {_LORA_SUGGESTION}"
                )
            if kernel.lora_factors:
                self.validate_lora(kernel)
        if self.kernels:
            return
        if self.excludes_outputs and not self.selectors and self.model_info.output_layers:
            raise self.make_error(
                "excludes output layers by default, and the model has no other trainable kernel. "
                f"To include one, pass where={self.model_info.output_layers[-1].name!r}."
            )
        raise self.make_error("would do nothing: the layers that it selects are frozen, quantized or have no kernel.")

    def validate_lora(self, kernel: Kernel) -> None:
        """Reject a kernel that has LoRA factors.

        Override it with an empty body if the technique reads `kernel.compute_value()` and assigns no kernel.

        Raises:
            KerasregError: Always, unless overridden.
        """
        raise self.make_error(
            f"cannot act on the effective kernel of the LoRA layer {kernel.layer.name!r}. {_LORA_SUGGESTION}"
        )

    def shares_kernels_with(self, other: Technique) -> bool:
        """Return whether `other` acts on any of `kernels`. Use it in `validate` to detect conflicts."""
        other_ids = {id(kernel.variable) for kernel in other.kernels} if isinstance(other, KernelTechnique) else set()
        return any(id(kernel.variable) in other_ids for kernel in self.kernels)

    def add_kernel_state(self, name: str, initialize: Callable[[Tensor], Tensor]) -> KernelState:
        """Create a non-trainable state variable for each kernel. Call it from `bind`.

        Args:
            name: The name of the variables.
            initialize: Maps the value of a kernel to the initial state, such as `keras.ops.zeros_like`.

        Returns:
            A container in which `state[kernel]` is the variable for `kernel`.
        """
        variables = (kernel.variable for kernel in self.all_kernels)
        return KernelState({id(variable): self.add_state(name, initialize(variable.value)) for variable in variables})

    def sum_over_kernels(self, compute_term: Callable[[Kernel], Tensor]) -> Tensor:
        """Sum a term over `kernels`.

        Args:
            compute_term: Maps a `Kernel` to a float32 scalar.

        Returns:
            A float32 scalar, which is 0 if there are no kernels.
        """
        return sum((compute_term(kernel) for kernel in self.kernels), ops.zeros((), "float32"))

    def get_target_names(self) -> list[str]:
        """Return the paths of the layers that own `kernels`."""
        owner_refs = self.model_info.get_layer_refs(kernel.layer for kernel in self.kernels)
        return list(dict.fromkeys(layer_ref.path or layer_ref.layer.name for layer_ref in owner_refs))
