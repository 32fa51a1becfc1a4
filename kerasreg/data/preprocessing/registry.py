"""The preprocessor protocol, and deserialization by kind."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, Self

from kerasreg.data.specs import InputSpec
from kerasreg_base.validation import check_choice

type Config = dict[str, Any]


class Preprocessor(Protocol):
    """A fitted conversion of raw data to model inputs, which serializes to JSON.

    Attributes:
        kind: The registry key, which `get_config` stores under "kind".

    Example:
        >>> config = {"kind": "text", "window": 3, "entries": ["a", "a", "a"]}
        >>> kr.data.deserialize_preprocessor(config).input_spec.shape
        (3, 3)
    """

    kind: ClassVar[str]

    @property
    def input_spec(self) -> InputSpec:
        """The specification of the model inputs that it produces."""

    @property
    def target_names(self) -> Mapping[str, str]:
        """The targets' names in the source by task, where it records them."""

    def describe(self) -> str:
        """Return a one-line summary."""

    def get_config(self) -> Config:
        """Return a JSON-serializable dictionary that includes "kind"."""

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Return the preprocessor whose `get_config` returned `config`."""


_PREPROCESSORS: dict[str, type[Preprocessor]] = {}


def register_preprocessor[T: Preprocessor](cls: type[T]) -> type[T]:
    """Register a preprocessor class under its `kind`. Use it as a class decorator."""
    _PREPROCESSORS[cls.kind] = cls
    return cls


def deserialize_preprocessor(config: Config) -> Preprocessor:
    """Return the preprocessor whose `get_config` returned `config`.

    Args:
        config: A dictionary whose "kind" names a registered preprocessor.

    Returns:
        The `Preprocessor`.

    Raises:
        KerasregError: If the kind is not registered.
        KeyError: If `config` lacks a key.

    Example:
        >>> kr.data.deserialize_preprocessor({"kind": "text", "window": 3, "entries": ["a", "a", "a"]})
        Vocabulary(sizes=[3, 3, 3], window=3)
    """
    return _PREPROCESSORS[check_choice("preprocessor kind", config["kind"], _PREPROCESSORS)].from_config(config)
