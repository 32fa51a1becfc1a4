"""One forward pass through the network, with the techniques' hooks applied."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import keras
from keras import ops

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor, backend
from kerasreg.core import fast_layers
from kerasreg.core.batch import Batch
from kerasreg.core.mask_tracker import MaskTracker
from kerasreg.graph import interception
from kerasreg.graph.interception import Hook, LayerCall, LayerHook, VariableValues
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.traversal import Tree
from kerasreg.layers.crops import create_crop_hooks
from kerasreg.utils.random import StatelessSeedGenerator, derive_auxiliary_key, get_seed_states
from kerasreg_base.errors import KerasregError


@dataclass(frozen=True)
class StepContext:
    """The state of the current training, evaluation or prediction step.

    Hooks receive it as `step`, `forward_pass.step` or `update.step`.

    Attributes:
        count: The number of batches trained on before this step, as an int32 scalar. Pass it to
            `get_hyperparameter`, which evaluates schedules at it.
        key: The PRNG key from which all seeds of the step derive. It is None if `training` is false.
        training: Whether the network runs in training mode. It is a Python bool.
        loss_scale: The factor by which the optimizer scales the loss to prevent float16 underflow. Apply it when
            you compute gradients inside a hook.
        use_bfloat16: Whether large layers may compute in bfloat16.

    Example:
        >>> class WarmupL2(kr.KernelTechnique):
        ...     def compute_weight_penalty(self, step):
        ...         strength = 1e-4 * keras.ops.minimum(keras.ops.cast(step.count, "float32") / 1000, 1.0)
        ...         return strength * self.sum_over_kernels(lambda kernel: keras.ops.sum(kernel.variable**2))
        >>> kr.regularize(kr.models.mlp((4,), 2), [WarmupL2()]).penalties()
        {'warmup_l2': 0.0}
    """

    count: Tensor
    key: Tensor = None
    training: bool = False
    loss_scale: Tensor = 1.0
    use_bfloat16: bool = False


class ForwardHooks(Protocol):
    """The part of `Technique` that a forward pass uses."""

    name: str

    def transform_batch(self, batch: Batch, step: StepContext, seed: keras.random.SeedGenerator) -> Batch: ...

    def configure_forward(self, forward_pass: "ForwardPass") -> None: ...


def apply_batch_transforms(batch: Batch, techniques: Sequence[ForwardHooks], step: StepContext) -> Batch:
    """Return `batch` after each technique's `transform_batch`."""
    seed = StatelessSeedGenerator(step.key)
    for technique in techniques:
        batch = technique.transform_batch(batch, step, seed)
    return batch


class ForwardPass:
    """One call of the network, which techniques can modify and inspect.

    In `Technique.configure_forward`, before the call, use `transform_output`, `replace_call`, `replace_weight` and
    `record_outputs`. On one layer, `replace_call` applies first, then `record_outputs`, then `transform_output`.
    In `Technique.compute_batch_penalty`, after the call, use `outputs`, `get_activations`, `replay_forward` and
    `run_auxiliary_forward`.

    Attributes:
        batch: The `Batch`, after all `transform_batch` hooks.
        step: The `StepContext`.
        inputs: The flattened inputs. `configure_forward` may replace its entries, which leaves `batch` unchanged.
        seed: The `seed` argument for every `keras.random` call, so that a replay samples the same values. It is None
            if `step.training` is false.
        inner_hooks: `(layer, hook)` pairs that apply before those of `replace_call`.
        outputs: The network's outputs, after the call.
        added_losses: The network's `add_loss` and activity regularization terms, after the call.

    Example:
        >>> class ActivationL2(kr.Technique):
        ...     def bind(self, model_info):
        ...         self.select_layers(model_info.selectable_layers, "layers", default=list)
        ...
        ...     def configure_forward(self, forward_pass):
        ...         for layer_ref in self.layer_refs:
        ...             forward_pass.record_outputs(layer_ref.layer)
        ...
        ...     def compute_batch_penalty(self, forward_pass):
        ...         total = sum(
        ...             keras.ops.sum(keras.ops.cast(output, "float32") ** 2)
        ...             for layer_ref in self.layer_refs
        ...             for output, _ in forward_pass.get_activations(layer_ref.layer)
        ...         )
        ...         return 1e-3 * forward_pass.batch.compute_mean(total)
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [ActivationL2(where="dense1")])
        >>> model.placements()
        {'activation_l2': ['dense1']}
    """

    def __init__(
        self, model_info: ModelInfo, techniques: Sequence[ForwardHooks], batch: Batch, step: StepContext
    ) -> None:
        self.model_info, self.techniques, self.batch, self.step = model_info, techniques, batch, step
        self.inputs = list(batch.inputs)
        self.seed = None if step.key is None else StatelessSeedGenerator(step.key, stream=1)
        self.inner_hooks: list[LayerHook] = []
        self.outputs: Any = None
        self.added_losses: list[Tensor] = []
        self._weight_overrides: dict[int, tuple[keras.Variable, Tensor]] = {}
        self._hooks_by_phase: dict[str, list[LayerHook]] = {"replace": [], "record": [], "transform": []}
        self._activations: dict[int, list[tuple[Tensor, Tensor]]] = {}
        self._mask_tracker = MaskTracker()
        self._technique_name = ""
        self._auxiliary_pass_count = 0
        self._is_hook_called: dict[str, bool] = {}
        state_variables = model_info.model.non_trainable_variables if step.training else []
        self._initial_values = [(variable, backend.read_value(variable)) for variable in state_variables]
        # The "gradient" of a float8 scale is its next value, which further passes must not add to.
        scales = [variable for variable in model_info.model.trainable_variables if variable.overwrite_with_gradient]
        self._initial_values += [(scale, ops.stop_gradient(scale.value)) for scale in scales]

    def get_weight(self, variable: keras.Variable) -> Tensor:
        """Return the value that this pass uses for `variable`, including any earlier `replace_weight`."""
        return self._weight_overrides[id(variable)][1] if id(variable) in self._weight_overrides else variable.value

    def replace_weight(self, variable: keras.Variable, value: Tensor) -> None:
        """Use another value for a weight in this pass. The stored weight is unchanged.

        Args:
            variable: A weight of the network.
            value: The replacement. Compute it from `get_weight(variable)`, so that gradients reach `variable`.
        """
        self._weight_overrides[id(variable)] = (variable, value)

    def replace_call(self, layer: keras.Operation, hook: Hook) -> None:
        """Replace the computation of a layer in this pass.

        Args:
            layer: A layer of the network.
            hook: Called as `hook(call, *args, **kwargs)` with the layer's `call` method and its arguments. It returns
                the layer's outputs.
        """
        self._add_hook("replace", layer, hook)

    def transform_output(self, layer: keras.Operation, transform: Callable[[Tensor], Tensor]) -> None:
        """Apply a function to the first output of a layer in this pass. The output's padding mask is preserved.

        Args:
            layer: A layer of the network.
            transform: Maps the output to a tensor of the same shape and dtype.
        """
        self._add_hook("transform", layer, interception.create_output_hook(transform))

    def record_outputs(self, layer: keras.Operation) -> None:
        """Record the first output of each call of `layer`, for `get_activations`."""
        if id(layer) not in self._activations:
            self._activations[id(layer)] = []
            self._add_hook("record", layer, functools.partial(self._record_call, layer))

    def get_activations(self, layer: keras.Operation) -> list[tuple[Tensor, Tensor]]:
        """Return the recorded outputs of a layer, before any `transform_output`.

        Args:
            layer: A layer that `configure_forward` passed to `record_outputs`.

        Returns:
            An `(output, padding_mask)` pair for each call of `layer`. The mask is None without padding.
        """
        return self._activations[id(layer)]

    def execute(self, weights: VariableValues = (), update_state: bool = True) -> Self:
        """Call each technique's `configure_forward`, then the network. The training step calls this, not a technique.

        Args:
            weights: `(variable, value)` pairs to use instead of the stored values.
            update_state: Whether to apply the network's assignments, such as those to batch statistics.

        Returns:
            This pass.

        Raises:
            KerasregError: If a technique hooked only layers that the network did not call.
        """
        for variable, value in weights:
            self.replace_weight(variable, value)
        self._initial_values += weights
        model = self.model_info.model
        with contextlib.ExitStack() as stack:
            if not update_state:
                stack.enter_context(interception.override_variables(list(self._weight_overrides.values())))
            for technique in self.techniques:
                self._technique_name = technique.name
                technique.configure_forward(self)
            if self._weight_overrides:
                stack.enter_context(interception.override_variables(list(self._weight_overrides.values()), owner=model))
            stack.enter_context(interception.apply_hooks(self._collect_hooks()))
            inputs = self.model_info.pack_inputs(self.inputs, self.batch.structure)
            self.outputs = model(inputs, training=self.step.training)
            for output in keras.tree.flatten(self.outputs):
                if (mask := self._mask_tracker.get_mask(output)) is not None:
                    compat.set_mask(output, mask)
            self.added_losses = [ops.sum(ops.cast(loss, "float32")) for loss in compat.get_added_losses(model)]
        for name, is_called in self._is_hook_called.items():
            if not is_called:
                raise KerasregError(f"{name!r} would do nothing: the model never calls the layers that it selects.")
        return self

    def replay_forward(self, inputs: list[Tensor] | None = None, weights: VariableValues = ()) -> "ForwardPass":
        """Repeat the pass from the same state and with the same random values, without updating any state.

        Args:
            inputs: Flattened inputs to use instead of `batch.inputs`.
            weights: `(variable, value)` pairs to use instead of the stored values.

        Returns:
            The new pass, already executed.
        """
        batch = self.batch if inputs is None else replace(self.batch, inputs=inputs)
        replay = ForwardPass(self.model_info, self.techniques, batch, self.step)
        return replay.execute([*self._initial_values, *weights], update_state=False)

    def run_auxiliary_forward(self, *inputs: Tree[Tensor], augment: bool = True) -> "ForwardPass":
        """Run a pass on other inputs, with the same weights and new random values, without updating any state.

        It requires `step.training` to be true.

        Args:
            *inputs: One or more batches in the structure of the model's inputs, such as `batch.groups["unlabeled"]`.
                They are concatenated along the batch axis.
            augment: Whether to apply each technique's `transform_batch`.

        Returns:
            The new pass, already executed.
        """
        if not self.step.training:
            raise KerasregError("`run_auxiliary_forward` requires a training step. Check `forward_pass.step.training`.")
        self._auxiliary_pass_count += 1
        derive_key = functools.partial(derive_auxiliary_key, pass_index=self._auxiliary_pass_count)
        groups = zip(*map(self.model_info.flatten_inputs, inputs), strict=True)
        batch = Batch(inputs[0], [None if tensors[0] is None else ops.concatenate(list(tensors)) for tensors in groups])
        step = replace(self.step, key=derive_key(self.step.key))
        seed_ids = set(map(id, get_seed_states(self.model_info.model)))
        values = [
            (variable, derive_key(value) if id(variable) in seed_ids else value)
            for variable, value in self._initial_values
        ]
        if augment:
            batch = apply_batch_transforms(batch, self.techniques, step)
        return ForwardPass(self.model_info, self.techniques, batch, step).execute(values, update_state=False)

    def _add_hook(self, phase: str, layer: keras.Operation, hook: Hook) -> None:
        technique_name = self._technique_name
        self._is_hook_called.setdefault(technique_name, False)

        def call_hook(*args: object, **kwargs: object) -> Tree[Tensor]:
            self._is_hook_called[technique_name] = True
            return hook(*args, **kwargs)

        self._hooks_by_phase[phase].append((layer, call_hook))

    def _record_call(self, layer: keras.Operation, call: LayerCall, *args: object, **kwargs: object) -> Tree[Tensor]:
        outputs = call(*args, **kwargs)
        inputs = args[0] if args else next(iter(kwargs.values()))
        mask = self._mask_tracker.compute_output_masks(layer, inputs, outputs)[0]
        self._activations[id(layer)].append((keras.tree.flatten(outputs)[0], mask))
        return outputs

    def _collect_hooks(self) -> list[LayerHook]:
        """Return all hooks of the pass, innermost first."""
        # Any hook makes a layer's activity regularizer compute in float32.
        hooks: list[LayerHook] = [
            (layer_ref.layer, interception.call_layer)
            for layer_ref in self.model_info.layer_refs
            if getattr(layer_ref.layer, "activity_regularizer", None)
        ]
        hooks += create_crop_hooks(self.model_info.model)
        fast_hooks, cast_hooks = (
            fast_layers.create_hooks(self.model_info, self.step.use_bfloat16) if self.step.training else ([], [])
        )
        hooks += fast_hooks + self.inner_hooks
        for phase_hooks in self._hooks_by_phase.values():
            hooks += phase_hooks
        return hooks + cast_hooks + self._mask_tracker.create_hooks(self.model_info)
