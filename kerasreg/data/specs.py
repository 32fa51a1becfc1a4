"""Specifications of a model's inputs and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from kerasreg.data.targets import ClassNames, from_task_dict, to_task_dict

if TYPE_CHECKING:
    from kerasreg.data.preprocessing.registry import Preprocessor

type Modality = Literal["image", "table", "text", "sequence"]
type TaskKind = Literal["classification", "regression", "reconstruction"]

MAX_PIXEL_VALUE = 255


@dataclass(frozen=True)
class InputSpec:
    """The specification of one input example.

    Attributes:
        modality: "image", "table" (a feature vector), "text" (token ids) or "sequence" (any other array).
        shape: The shape, without the batch axis.
        dtype: The name of the dtype.
        value_range: The inclusive minimum and maximum of valid values, or None if they are unbounded.
        vocabulary_sizes: For text, the number of ids of each feature on the last axis.

    Example:
        >>> spec = kr.data.InputSpec.from_shape((28, 28, 1), "uint8")
        >>> spec.modality, spec.value_range
        ('image', (0, 255))
    """

    modality: Modality
    shape: tuple[int, ...]
    dtype: str = "float32"
    value_range: tuple[float, float] | None = None
    vocabulary_sizes: tuple[int, ...] = ()

    @classmethod
    def from_shape(
        cls, shape: Sequence[int], dtype: str = "float32", preprocessor: "Preprocessor | None" = None
    ) -> "InputSpec":
        """Return the spec of arrays. This is the only function that infers a modality from a rank.

        Args:
            shape: One example's shape. Rank 1 is a table row, rank 3 an image, and any other rank a sequence.
            dtype: The name of the dtype.
            preprocessor: The preprocessor that produces the arrays. If there is one, it declares the spec.

        Returns:
            The `InputSpec`.
        """
        if preprocessor is not None:
            return preprocessor.input_spec
        if len(shape) == 3:
            return cls("image", tuple(shape), dtype, (0, MAX_PIXEL_VALUE))
        return cls("table" if len(shape) == 1 else "sequence", tuple(shape), dtype)


@dataclass(frozen=True)
class TaskSpec:
    """The specification of one model output.

    Attributes:
        kind: "classification", "regression" or "reconstruction" (the targets are the inputs).
        class_names: The name of each label 0, 1, ... Empty unless `kind` is "classification".
        target_name: The target's name in the source, such as a table's column. By default the task's name.

    Example:
        >>> kr.data.TaskSpec("classification", ["cat", "dog"]).is_classification
        True
    """

    kind: TaskKind
    class_names: list[str] = field(default_factory=list)
    target_name: str = ""

    @property
    def is_classification(self) -> bool:
        """Whether the targets are class labels."""
        return self.kind == "classification"


@dataclass(frozen=True)
class DataSpec:
    """The specification for converting raw data to one model's inputs and targets.

    Attributes:
        input_spec: The specification of the input.
        task_specs: A `TaskSpec` for each output, by task name. A single output has the name "".
        preprocessor: The fitted preprocessor, or None if the model takes arrays or images directly.

    Example:
        >>> kr.data.DataSpec.from_metadata((4,), {"kind": ["a", "b"], "price": []}).task_specs["price"].kind
        'regression'
    """

    input_spec: InputSpec
    task_specs: dict[str, TaskSpec]
    preprocessor: "Preprocessor | None" = None

    @classmethod
    def from_metadata(
        cls,
        input_shape: Sequence[int],
        class_names: ClassNames,
        preprocessor: "Preprocessor | None" = None,
        *,
        dtype: str = "float32",
        is_reconstruction: bool = False,
    ) -> "DataSpec":
        """Return the spec for the values that a dataset or a checkpoint's card stores.

        Args:
            input_shape: One example's shape.
            class_names: The class names, empty for regression, or a dictionary of them by task.
            preprocessor: The fitted preprocessor, if there is one.
            dtype: The name of the input's dtype.
            is_reconstruction: Whether the targets are the inputs.

        Returns:
            The `DataSpec`.
        """
        target_names = preprocessor.target_names if preprocessor else {}
        numeric_kind: TaskKind = "reconstruction" if is_reconstruction else "regression"
        task_specs = {
            task: TaskSpec("classification" if names else numeric_kind, names, target_names.get(task, task))
            for task, names in to_task_dict(class_names).items()
        }
        return cls(InputSpec.from_shape(input_shape, dtype, preprocessor), task_specs, preprocessor)

    @property
    def class_names(self) -> ClassNames:
        """The class names, or a dictionary of them if there are several tasks."""
        return from_task_dict({task: spec.class_names for task, spec in self.task_specs.items()})
