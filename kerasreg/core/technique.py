"""The base class of all techniques."""

import enum
import glob
import inspect
import numbers
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch
from kerasreg.core.fit_context import FitContext
from kerasreg.core.forward import ForwardPass, StepContext
from kerasreg.core.update import Update
from kerasreg.graph import selection
from kerasreg.graph.interception import VariableValues
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Selector, Where
from kerasreg.graph.traversal import LayerRef
from kerasreg.utils.hyperparameter import HyperparameterLayer
from kerasreg_base.errors import KerasregError, suggest_names

# The hooks that affect training by themselves. A technique must override at least one.
_EFFECT_HOOKS = (
    "transform_batch",
    "configure_forward",
    "compute_batch_penalty",
    "compute_weight_perturbations",
    "compute_weight_penalty",
    "on_update_end",
    "create_callback",
)


class Stage(enum.IntEnum):
    """The order in which techniques run each hook, from first to last.

    Set it as the class attribute `stage`. Techniques of one stage run in the order passed to `kr.regularize`.

    Attributes:
        BATCH_SETUP: Prepares the batch for all other techniques, as `kr.Augment` and `kr.MultiTask` do.
        DEFAULT: Noise, mixing and differentiated penalties.
        WEIGHT_DECAY: Scales the weights after the optimizer update.
        PROXIMAL: Applies an elementwise proximal operator, as `kr.L1` does.
        GROUP_PROXIMAL: Applies a proximal operator to groups of weights, as `kr.GroupLasso` does.
        CONSTRAINT: Projects the weights onto a feasible set, as `kr.MaxNorm` does.
        AVERAGING: Reads the final weights of the step, as `kr.WeightAveraging` does.

    Example:
        >>> class NonNegative(kr.KernelTechnique):
        ...     stage = kr.Stage.CONSTRAINT
        ...
        ...     def on_update_end(self, update):
        ...         for kernel in self.kernels:
        ...             update.assign(kernel.variable, keras.ops.relu(kernel.variable))
        >>> NonNegative.stage > kr.WeightDecay.stage
        True
    """

    BATCH_SETUP = enum.auto()
    DEFAULT = enum.auto()
    WEIGHT_DECAY = enum.auto()
    PROXIMAL = enum.auto()
    GROUP_PROXIMAL = enum.auto()
    CONSTRAINT = enum.auto()
    AVERAGING = enum.auto()


class Technique(HyperparameterLayer):
    """The base class of regularization techniques.

    To add a technique:

    1. Subclass `kr.Technique`, or `kr.KernelTechnique` to act on weights. To load saved models, decorate the class
       with `keras.saving.register_keras_serializable`.
    2. Store each constructor argument in an attribute of the same name, from which copying and serialization are
       derived. Declare each strength or rate as a `kr.Hyperparameter`, and read it in hooks with
       `self.get_hyperparameter(name, step.count)`.
    3. Override the hooks that you need. `kr.regularize` rejects a subclass that overrides none that affects training.

    | Hook | Called | Purpose |
    |---|---|---|
    | `bind` | Once for each model | Select layers and create state |
    | `validate`, `validate_training` | Before training | Reject unsupported configurations |
    | `get_required_groups` | Before training | Declare the unlabeled data that it uses |
    | `create_callback` | In each `fit` | Act between batches or epochs |
    | `transform_batch` | In each training step | Change inputs, targets or losses |
    | `configure_forward` | Before each forward pass | Change layer outputs, calls or weights |
    | `compute_batch_penalty` | After the forward pass | Add a data-dependent term to the objective |
    | `compute_weight_perturbations` | After the backward pass | Recompute gradients at other weights |
    | `compute_weight_penalty` | Before the optimizer update | Add a weight-dependent term to the objective |
    | `compute_proximal_penalty` | Before the optimizer update | Log a term that `on_update_end` minimizes |
    | `on_update_end` | After the optimizer update | Change weights directly |
    | `project_weights` | After weight averaging | Restore zeros or bounds |

    The hooks from `transform_batch` to `on_update_end` are traced. Write them with `keras.ops` and `keras.random`,
    and store state in variables from `add_state`, not in Python attributes.

    The object that you construct is a specification, which any number of models can use. Each model binds its own
    copy, available in `model.techniques` and as `bound`. Assigning a hyperparameter or constructor argument of the
    specification, other than `where` and `name`, also assigns it on all bound copies. Only a hyperparameter takes
    effect in a step that is already traced.

    Args:
        where: The layers to act on: a glob on layer names (on paths, if it contains a slash), a layer, a layer
            class, a predicate on layers, or a list of those. It takes effect through `select_layers`.
        name: The name under which the penalty is logged. The default is the class name in snake case.

    Attributes:
        stage: A class attribute: the `kr.Stage` that orders the technique relative to others.
        exclusive: A class attribute: whether a model can have at most one technique of this class.
        changes_inference: A class attribute: whether the technique changes predictions. If so, `export` exports
            the regularized model instead of the plain network.
        is_stochastic: A class attribute: whether it makes the forward pass random, for `kr.mc_predict`.
        selector_argument: A class attribute: the name of the constructor argument that is passed on as `where`.
        model_info: The `ModelInfo` of the model. It is set on the bound copy before `bind`.
        layer_refs: The layers that `select_layers` selected.

    Raises:
        KerasregError: If `where` is not a valid selector.

    Example:
        >>> class UniformNoise(kr.Technique):
        ...     scale = kr.Hyperparameter()
        ...     is_stochastic = True
        ...
        ...     def __init__(self, scale=0.1, where=None, name=None):
        ...         super().__init__(where, name)
        ...         self.scale = scale
        ...
        ...     def bind(self, model_info):
        ...         hidden_refs = model_info.get_layer_refs(model_info.find_hidden_kernel_layers())
        ...         self.select_layers(model_info.selectable_layers, "layers", default=lambda: hidden_refs)
        ...
        ...     def configure_forward(self, forward_pass):
        ...         if not forward_pass.step.training:
        ...             return
        ...         scale = self.get_hyperparameter("scale", forward_pass.step.count)
        ...
        ...         def add_noise(x):
        ...             noise = keras.random.uniform(keras.ops.shape(x), -1, 1, seed=forward_pass.seed)
        ...             return x + keras.ops.cast(scale * noise, x.dtype)
        ...
        ...         for layer_ref in self.layer_refs:
        ...             forward_pass.transform_output(layer_ref.layer, add_noise)
        >>> technique = UniformNoise()
        >>> model = kr.regularize(kr.models.mlp((4,), 2), [technique])
        >>> tuple(model(keras.ops.ones((3, 4)), training=True).shape)
        (3, 2)
        >>> model.placements()
        {'uniform_noise': ['dense1', 'dense2']}
        >>> technique.scale = 0.2
        >>> technique.bound
        UniformNoise(scale=0.2)
    """

    accepts_schedules = True
    stage = Stage.DEFAULT
    exclusive = False
    changes_inference = False
    is_stochastic = False
    selector_argument = "where"

    selectors: list[Selector]
    layer_refs: list[LayerRef]
    addresses: list[str] | None
    model_info: ModelInfo
    _constructor_arguments: dict[str, object]
    _bound_copies: list[weakref.ref[Self]]
    _is_bound: bool

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        technique = super().__new__(cls, *args, **kwargs)
        # A constructor that takes `*args` forwards them to the first base class that names its parameters.
        positional_names = dict.fromkeys(
            parameter.name
            for base in cls.__mro__
            for parameter in _get_parameters(vars(base).get("__init__", object.__init__))
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        )
        arguments = dict(zip(positional_names, args, strict=False)) | kwargs
        compat.set_untracked(technique, _constructor_arguments=arguments, _bound_copies=[], _is_bound=False)
        return technique

    def __setattr__(self, name: str, value: object) -> None:
        is_new = not (name.startswith("_") or name in vars(self) or hasattr(type(self), name))
        is_numeric = isinstance(value, numbers.Real | keras.optimizers.schedules.LearningRateSchedule)
        # Outside the technique's own methods, a number under a new name is a misspelled hyperparameter.
        if is_new and is_numeric and sys._getframe(1).f_locals.get("self") is not self:
            raise self.make_error(f"has no attribute {name!r}. {suggest_names(name, self.get_arguments())}")
        for copy in self._get_bound_copies():
            if name != "name" and (name in self.hyperparameters or name in self.get_arguments()):
                setattr(copy, name, value)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        # Keras loads weights by walking `dir`, and would recurse endlessly into `bound`, which can be `self`.
        return [name for name in super().__dir__() if name != "bound"]

    def __init__(self, where: Where = None, name: str | None = None) -> None:
        default_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        super().__init__(name=name or default_name, dtype="float32")
        self.has_default_name = name is None
        compat.set_untracked(self, selectors=selection.parse_selectors(where), layer_refs=[], addresses=None)

    def bind(self, model_info: ModelInfo) -> None:
        """Select layers with `select_layers`, and create state with `add_state`.

        It is called once on each bound copy, outside any trace, when the network is built.

        Args:
            model_info: The structure of the network.
        """

    def validate(self, others: Sequence["Technique"]) -> None:
        """Check the technique after all techniques are bound, and again when a training step is traced.

        Args:
            others: The model's other techniques.

        Raises:
            KerasregError: From `make_error`, if the technique would do nothing or conflicts with one of `others`.
        """

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        """Check the compiled configuration when a training step is traced.

        Args:
            optimizer: The optimizer, without any `LossScaleOptimizer` wrapper.
            batch: The batch before any `transform_batch`. Its tensors may be symbolic.

        Raises:
            KerasregError: From `make_error`, if the optimizer, losses or data are not supported.
        """

    def get_required_groups(self) -> set[str]:
        """Return the keys of `Batch.groups` that the technique reads: `"unlabeled"`, `"neighbors"` or `"clips"`."""
        return set()

    def create_callback(self, fit: FitContext) -> keras.callbacks.Callback | None:
        """Return a Keras callback to run before the user's callbacks during one `fit`, or None."""
        return None

    def transform_batch(self, batch: Batch, step: StepContext, seed: keras.random.SeedGenerator) -> Batch:
        """Change the inputs, targets or losses of a training batch.

        It is also called for auxiliary forward passes and for `model(x, training=True)`, with a batch that has no
        targets and no heads.

        Args:
            batch: The batch, after the transforms of earlier techniques.
            step: The current step.
            seed: The `seed` argument for every `keras.random` call.

        Returns:
            `batch`, or a modified copy from `dataclasses.replace`.
        """
        return batch

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        """Modify a forward pass before it runs, or request its activations.

        It is called for every pass, including those of `evaluate` and `predict`: check `forward_pass.step.training`.

        Args:
            forward_pass: The pass that is about to run.
        """

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        """Compute a term of the objective that depends on the data. It is differentiated and logged under `name`.

        It is also called in evaluation, for the logs: check `forward_pass.step.training`.

        Args:
            forward_pass: The pass that has just run.

        Returns:
            A float32 scalar, or None for no penalty.
        """
        return None

    def compute_weight_perturbations(self, gradients: VariableValues, step: StepContext) -> VariableValues:
        """Request that the gradients be recomputed at perturbed weights, as in `kr.SAM`.

        Args:
            gradients: `(variable, gradient)` pairs for the data loss and batch penalties on this replica. They
                include the factor `step.loss_scale`, and may be sparse.
            step: The current step.

        Returns:
            `(variable, offset)` pairs. If there are any, the optimizer receives the gradients at
            `variable + offset`. The stored weights are not perturbed.
        """
        return ()

    def compute_weight_penalty(self, step: StepContext) -> Tensor | None:
        """Compute a term of the objective that depends only on weights. It is differentiated and logged under `name`.

        Args:
            step: The current step.

        Returns:
            A float32 scalar, or None for no penalty.
        """
        return None

    def compute_proximal_penalty(self, step: StepContext) -> Tensor | None:
        """Compute a term that `on_update_end` minimizes directly. It is logged under `name`, but not differentiated.

        Args:
            step: The current step.

        Returns:
            A float32 scalar, or None for no penalty.
        """
        return None

    def on_update_end(self, update: Update) -> None:
        """Change weights or state after the optimizer has applied the gradients.

        Args:
            update: The update. Make every assignment through `update.assign`.
        """

    def project_weights(self, step: StepContext) -> None:
        """Restore the zeros or bounds that `on_update_end` enforces, after weights were replaced by their average.

        It runs eagerly. Assign with `variable.assign`.

        Args:
            step: The current step.
        """

    def get_target_names(self) -> list[str]:
        """Return the names that `placements` and `summary` list. The default is the paths of `layer_refs`."""
        return [layer_ref.path for layer_ref in self.layer_refs]

    def select_layers(
        self, candidates: Sequence[LayerRef], description: str, default: Callable[[], Sequence[LayerRef]]
    ) -> Sequence[LayerRef]:
        """Resolve `where`, and store the result in `layer_refs`. Call it once, from `bind`.

        A loaded model restores the saved selection instead.

        Args:
            candidates: The layers that the technique supports, such as `model_info.selectable_layers`.
            description: A plural noun phrase for `candidates` in the error message, such as `"Dense layers"`.
            default: Returns the layers to select if `where` is None.

        Returns:
            The selected layers.

        Raises:
            KerasregError: If a selector matches none of `candidates`.
        """
        if self.addresses is not None:
            refs_by_address = {layer_ref.address: layer_ref for layer_ref in self.model_info.layer_refs}
            layer_refs: Sequence[LayerRef] = [refs_by_address[address] for address in self.addresses]
        elif self.selectors:
            layer_refs = self.match_layers(candidates, description)
        else:
            layer_refs = default()
        compat.set_untracked(self, layer_refs=list(layer_refs), addresses=[ref.address for ref in layer_refs])
        return layer_refs

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        """Return the `candidates` that `where` matches. Override it to filter or validate the matches."""
        class_name = type(self).__name__
        return selection.select_layers(self.selectors, candidates, class_name, description, self.selector_argument)

    def add_state(self, name: str, value: Tensor, trainable: bool = False) -> keras.Variable:
        """Create a float32 variable that is saved and resumed with the model. Call it from `bind`.

        Args:
            name: The name of the variable.
            value: A tensor or array with the initial value.
            trainable: Whether the optimizer trains the variable.

        Returns:
            The variable.
        """
        variable = self.add_weight(
            shape=tuple(value.shape), initializer="zeros", trainable=trainable, autocast=False, name=name
        )
        # NumPy forces a copy. Under JAX, two variables must not share a buffer.
        variable.assign(keras.ops.convert_to_numpy(value))
        return variable

    def make_error(self, reason: str) -> KerasregError:
        """Return a `KerasregError` whose message is the class name followed by `reason`, such as "requires ..."."""
        return KerasregError(f"{type(self).__name__} {reason}")

    def require_group(self, batch: Batch, group: str, example_argument: str) -> None:
        """Check that a batch has a group from `kr.data.mix`. Call it from `validate_training`.

        Args:
            batch: The training batch.
            group: The required key of `batch.groups`.
            example_argument: The argument of `kr.data.mix` that the error suggests, such as `"unlabeled=..."`.

        Raises:
            KerasregError: If the group is missing.
        """
        if group not in batch.groups:
            raise self.make_error(
                f"needs `{group}`, which is not in the batches. Train on kr.data.mix(x, y, {example_argument})."
            )

    @property
    def bound(self) -> Self:
        """The technique itself if it is bound to a model, else its first bound copy that still exists.

        Raises:
            KerasregError: If no model uses the technique.
        """
        if self._is_bound:
            return self
        if copies := self._get_bound_copies():
            return copies[0]
        raise self.make_error("is not bound to a model. Pass it to kr.regularize first.")

    @property
    def reserved_selectors(self) -> list[str]:
        """The selectors that are keywords rather than layer patterns, such as `"input"`."""
        return []

    @property
    def where(self) -> Where:
        """The selector, a list of selectors, or None for the default selection."""
        return self.selectors[0] if len(self.selectors) == 1 else self.selectors or None

    def get_arguments(self) -> dict[str, Any]:
        """Return the current value of each constructor argument, by name."""
        arguments = self._get_defaults() | self._constructor_arguments
        values = {name: getattr(self, name, value) for name, value in arguments.items()}
        return values | {"name": None} if "name" in values and self.has_default_name else values

    @classmethod
    def _get_defaults(cls) -> dict[str, object]:
        variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        parameters = _get_parameters(cls.__init__)
        return {parameter.name: parameter.default for parameter in parameters if parameter.kind not in variadic_kinds}

    def _get_bound_copies(self) -> list[Self]:
        references = vars(self).get("_bound_copies", ())
        return [copy for reference in references if (copy := reference()) is not None]

    def _get_implicit_hyperparameters(self) -> dict[str, object]:
        """Return the hyperparameters that are not constructor arguments, as in a subclass that takes `**kwargs`."""
        declared_names = (name for name in self.hyperparameters if hasattr(type(self), name))
        return {name: getattr(self, name) for name in declared_names if name not in self.get_arguments()}

    def create_bound_copy(self) -> Self:
        """Return a copy for one model. `kr.regularize` calls it, and then the copy's `bind`.

        Assignments propagate to the copy, unless this technique is itself a bound copy.

        Raises:
            KerasregError: If the class overrides no hook that affects training.
        """
        if all(getattr(type(self), hook) is getattr(Technique, hook) for hook in _EFFECT_HOOKS):
            raise self.make_error(f"would do nothing: it must override at least one of {', '.join(_EFFECT_HOOKS)}.")
        copy = type(self)(**self.get_arguments())
        for name, value in self._get_implicit_hyperparameters().items():
            setattr(copy, name, value)
        copy._is_bound = True
        if not self._is_bound:
            self._bound_copies[:] = map(weakref.ref, [*self._get_bound_copies(), copy])
        return copy

    def get_config(self) -> dict[str, Any]:
        """Return the serialized constructor arguments. A subclass does not need to override it."""
        arguments = self.get_arguments()
        if hyperparameters := self._get_implicit_hyperparameters():
            arguments["hyperparameters"] = hyperparameters
        if self.selectors and self.selector_argument in arguments:
            arguments[self.selector_argument] = self._serialize_selectors()
        return {name: keras.saving.serialize_keras_object(value) for name, value in arguments.items()}

    def _serialize_selectors(self) -> Sequence[str | None]:
        """Return the selectors as strings or, if one is a layer or a predicate, the paths of the selected layers."""
        patterns = [selection.serialize_selector(selector) for selector in self.selectors]
        if None not in patterns:
            return patterns
        if self.addresses is None:
            raise self.make_error(
                f"cannot be serialized until it is bound to a model: `{self.selector_argument}` contains a layer "
                "or a predicate."
            )
        return [*self.reserved_selectors, *(glob.escape(layer_ref.path) for layer_ref in self.layer_refs)]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Create an unbound technique from the result of `get_config`."""
        arguments = {name: keras.saving.deserialize_keras_object(value) for name, value in config.items()}
        hyperparameters = arguments.pop("hyperparameters", {})
        technique = cls(**arguments)
        for name, value in hyperparameters.items():
            setattr(technique, name, value)
        return technique

    def __repr__(self) -> str:
        defaults = self._get_defaults()
        arguments = [
            f"{name}={_format_value(value)}"
            for name, value in (self.get_arguments() | self._get_implicit_hyperparameters()).items()
            if name in self.hyperparameters
            or name not in defaults
            or _format_value(value) != _format_value(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


def _get_parameters(method: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters of `method` after `self`."""
    return list(inspect.signature(method).parameters.values())[1:]


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return repr(value)
