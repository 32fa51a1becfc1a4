"""The model factories that a recipe can name, with the data that each supports."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import keras

from kerasreg.data.dataset import Dataset
from kerasreg.data.specs import Modality, TaskKind
from kerasreg_base.errors import KerasregError

# The factory arguments whose values come from the dataset, not from the user.
DATA_ARGUMENTS = ("input_shape", "num_outputs", "vocabulary_sizes")
ARRAY_MODALITIES: tuple[Modality, ...] = ("image", "table", "sequence")


@dataclass(frozen=True)
class ModelFactory:
    """A function that builds a model, with the modalities and the kinds of task that it supports."""

    build: Callable[..., keras.Model]
    modalities: tuple[Modality, ...]
    task_kinds: tuple[TaskKind, ...]

    @property
    def is_reconstruction(self) -> bool:
        """Whether the model's targets are its inputs."""
        return "reconstruction" in self.task_kinds

    def adapt_dataset(self, data: Dataset) -> Dataset:
        """Return `data` with the targets that the model trains on."""
        return data.to_reconstruction() if self.is_reconstruction else data

    def get_data_arguments(self, data: Dataset) -> dict[str, object]:
        """Return the values of the `DATA_ARGUMENTS` that `build` takes. Raise if the modality is unsupported."""
        spec = data.input_spec
        if spec.modality not in self.modalities:
            factory_names = [repr(name) for name, factory in FACTORIES.items() if spec.modality in factory.modalities]
            raise KerasregError(
                f"{spec.modality.capitalize()} inputs with shape {spec.shape} require the factory "
                f"{' or '.join(factory_names)}. Received: {self.build.__name__!r}"
            )
        arguments = zip(DATA_ARGUMENTS, (spec.shape, data.num_outputs, list(spec.vocabulary_sizes)), strict=True)
        parameters = inspect.signature(self.build).parameters
        return {name: value for name, value in arguments if name in parameters}


FACTORIES: dict[str, ModelFactory] = {}


def register_factory[F: Callable[..., keras.Model]](
    *modalities: Modality, task_kinds: tuple[TaskKind, ...] = ("classification", "regression")
) -> Callable[[F], F]:
    """Return a decorator that adds a function to `FACTORIES` under its name."""

    def register_function(function: F) -> F:
        FACTORIES[function.__name__] = ModelFactory(function, modalities, task_kinds)
        return function

    return register_function
