"""Parsing, serialization and matching of the `where=` argument."""

import fnmatch
from collections.abc import Callable, Sequence

import keras

from kerasreg.graph.traversal import LayerRef
from kerasreg_base.errors import KerasregError, format_names

type Selector = str | type | keras.Layer | Callable[[keras.Layer], bool]
type Where = Selector | Sequence[Selector] | None

ALL_INPUTS = "input"
# The serialized form of a layer class in recipes and saved models, as in "class:Dense".
CLASS_PREFIX = "class:"


def parse_selectors(where: Where) -> list[Selector]:
    """Validate `where` and return it as a list, which is empty for None."""
    if where is None:
        return []
    values = list(where) if isinstance(where, list | tuple) else [where]
    selectors = [value for value in values if isinstance(value, str) or callable(value)]
    if not selectors or len(selectors) < len(values):
        raise KerasregError(
            "`where` must be a glob on layer names, a layer, a layer class, a predicate, or a non-empty list of those. "
            f"Received: where={where!r}"
        )
    return selectors


def serialize_selector(selector: Selector) -> str | None:
    """Return the string form of `selector`, or None for a layer or a predicate."""
    if isinstance(selector, type):
        return CLASS_PREFIX + selector.__name__
    return selector if isinstance(selector, str) else None


def is_match(selector: Selector, layer_ref: LayerRef) -> bool:
    """Return whether `selector` matches. A glob with a slash applies to the path, any other to the layer name."""
    if isinstance(selector, type):
        return isinstance(layer_ref.layer, selector)
    if isinstance(selector, keras.Layer):
        return selector is layer_ref.layer
    if not isinstance(selector, str):
        return bool(selector(layer_ref.layer))
    if selector.startswith(CLASS_PREFIX):
        return selector.removeprefix(CLASS_PREFIX) in (base.__name__ for base in type(layer_ref.layer).__mro__)
    name = layer_ref.path if "/" in selector else layer_ref.layer.name
    return is_exact_match(selector, layer_ref) or fnmatch.fnmatchcase(name, selector)


def is_exact_match(selector: Selector, layer_ref: LayerRef) -> bool:
    return selector is layer_ref.layer or selector in (layer_ref.path, layer_ref.layer.name)


def select_layers(
    selectors: Sequence[Selector],
    candidates: Sequence[LayerRef],
    caller_name: str,
    description: str,
    argument: str = "where",
) -> list[LayerRef]:
    """Return the candidates that any selector matches, and raise if a selector matches none.

    `caller_name`, `description` (of the candidates) and `argument` appear in the error message.
    """
    selected_refs: set[LayerRef] = set()
    for selector in selectors:
        matches = {layer_ref for layer_ref in candidates if is_match(selector, layer_ref)}
        if not matches:
            label = serialize_selector(selector) or getattr(selector, "name", "<predicate>")
            paths = format_names(layer_ref.path for layer_ref in candidates) or "none"
            raise KerasregError(f"{caller_name}: {argument}={label!r} matches none of the {description}: {paths}.")
        selected_refs |= matches
    return [layer_ref for layer_ref in candidates if layer_ref in selected_refs]
