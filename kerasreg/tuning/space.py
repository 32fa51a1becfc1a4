"""Search spaces: a recipe's techniques, with ranges and choices in place of values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kerasreg import techniques
from kerasreg.core.technique import Technique
from kerasreg.recipes import builders
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import TechniqueEntry
from kerasreg_base.validation import check_number

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

# A technique's class name under "type", and its constructor arguments.
type Entry = dict[str, Any]

# Arguments that make a technique a cheap no-op, so that it can be disabled without retracing the model.
_DISABLING_ARGUMENTS: dict[str, Entry] = {
    "Augment": {"translate": 0.0, "rotate": 0.0, "scale": 0.0, "erase": 0.0},
    "Dropout": {"rate": 0.0},
    "L1": {"strength": 0.0},
    "L1L2": {"l1": 0.0, "l2": 0.0},
    "L2": {"strength": 0.0},
    "LabelSmoothing": {"strength": 0.0},
    "Mixup": {"alpha": 0.0},
    "Noise": {"stddev": 0.0},
    "WeightDecay": {"strength": 0.0},
}


@dataclass(frozen=True)
class Candidate:
    """One point of a search space.

    Attributes:
        entries: The enabled techniques.
        traced_entries: `entries` and the disabled techniques that are cheap no-ops, so that candidates share a trace.
    """

    entries: list[Entry]
    traced_entries: list[Entry]


def build_techniques(entries: Sequence[Entry]) -> list[Technique]:
    return builders.build_technique_entries([TechniqueEntry(**entry) for entry in entries], "space")


def format_entry(entry: Entry) -> str:
    """Return `entry` as a constructor call, such as `Dropout(rate=0.3)`."""
    return f"{entry['type']}({', '.join(f'{key}={value!r}' for key, value in entry.items() if key != 'type')})"


def is_searched(entry: Mapping[str, Any]) -> bool:
    """Return whether a search replaces this entry of a recipe. `MultiTask` and semi-supervised entries are kept."""
    is_multi_task = entry["type"] == techniques.MultiTask.__name__
    return not is_multi_task and not build_techniques([dict(entry)])[0].get_required_groups()


class SearchSpace:
    """A validated list of entries such as `{"type": "Dropout", "rate": {"low": 0.1, "high": 0.6}}`.

    A value may be `{"low": a, "high": b}`, with `"log": True` for a log scale, or `{"choices": [...]}`. A technique
    may be disabled unless it has `"optional": False`. A point is a dict of Optuna parameters: a boolean under each
    optional technique's label, and a float or the index of a choice under `"label.argument"`.
    """

    def __init__(self, entries: Sequence[Mapping[str, Any]]) -> None:
        is_nonempty_list = isinstance(entries, Sequence) and len(entries) > 0
        if not (is_nonempty_list and all(isinstance(entry, Mapping) and "type" in entry for entry in entries)):
            raise KerasregError(
                '`space` must be a list of dicts such as {"type": "Dropout", "rate": {"low": 0.1, "high": 0.6}}. '
                f"Received: {entries!r}"
            )
        self.entries = [{**entry, "type": getattr(entry["type"], "__name__", entry["type"])} for entry in entries]
        type_names = [entry["type"] for entry in self.entries]
        labels = [f"{name}{type_names[:index].count(name) or ''}" for index, name in enumerate(type_names)]
        self._labeled_entries = list(zip(labels, self.entries, strict=True))
        for label, entry in self._labeled_entries:
            for key, value in entry.items():
                _check_distribution(f"{label}.{key}", value)
        for fraction in (0.0, 1.0):
            build_techniques(self.create_candidate(self.create_parameters(fraction)).entries)

    def create_parameters(self, fraction: float, choice_index: int = 0, enable_optional: bool = True) -> dict[str, Any]:
        """Return the point at `fraction` of every range, and at `choice_index` of every list of choices."""
        parameters: dict[str, Any] = {}
        for label, entry in self._labeled_entries:
            if entry.get("optional", True):
                parameters[label] = enable_optional
            if parameters.get(label, True):
                for key, value in entry.items():
                    if _is_choice(value):
                        parameters[f"{label}.{key}"] = choice_index % len(value["choices"])
                    elif _is_range(value):
                        parameters[f"{label}.{key}"] = _interpolate_range(value, fraction)
        return parameters

    def suggest_candidate(self, trial: "BaseTrial") -> Candidate:
        """Sample a candidate through `trial`. Choices are stored by index, since Optuna stores only scalars."""
        for label, entry in self._labeled_entries:
            if not entry.get("optional", True) or trial.suggest_categorical(label, [True, False]):
                for key, value in entry.items():
                    if _is_choice(value):
                        trial.suggest_categorical(f"{label}.{key}", list(range(len(value["choices"]))))
                    elif _is_range(value):
                        trial.suggest_float(f"{label}.{key}", value["low"], value["high"], log=value.get("log", False))
        return self.create_candidate(trial.params)

    def create_candidate(self, parameters: Mapping[str, Any]) -> Candidate:
        candidate = Candidate([], [])
        for label, entry in self._labeled_entries:
            resolved_entry = {key: _resolve_value(entry[key], parameters.get(f"{label}.{key}", 0)) for key in entry}
            resolved_entry.pop("optional", None)
            if parameters.get(label, True):
                candidate.entries.append(resolved_entry)
                candidate.traced_entries.append(resolved_entry)
            elif entry["type"] in _DISABLING_ARGUMENTS and not any(map(resolved_entry.get, ("flip", "layers"))):
                candidate.traced_entries.append(resolved_entry | _DISABLING_ARGUMENTS[entry["type"]])
        return candidate


def _is_range(value: object) -> bool:
    return isinstance(value, Mapping) and "type" not in value and not {"low", "high"}.isdisjoint(value)


def _is_choice(value: object) -> bool:
    return isinstance(value, Mapping) and "choices" in value


def _check_distribution(name: str, value: Any) -> None:
    if _is_choice(value) and not (isinstance(value["choices"], list | tuple) and value["choices"]):
        raise KerasregError(f"`choices` of {name} must be a non-empty list. Received: {value['choices']!r}")
    if _is_range(value):
        if not {"low", "high"} <= set(value) <= {"low", "high", "log"}:
            raise KerasregError(f"The range of {name} takes `low`, `high` and `log`. Received: {dict(value)}")
        high = check_number(f"`high` of {name}", value["high"])
        check_number(f"`low` of {name}", value["low"], at_most=high, positive=value.get("log", False))


def _interpolate_range(bounds: Mapping[str, float], fraction: float) -> float:
    low, high = bounds["low"], bounds["high"]
    return min(low * math.pow(high / low, fraction) if bounds.get("log") else low + fraction * (high - low), high)


def _resolve_value(value: Any, parameter: float) -> object:
    """Return the argument for an Optuna parameter. Floats are rounded, so that a saved recipe equals its trial."""
    if _is_choice(value):
        return value["choices"][parameter]
    return min(max(float(f"{parameter:.3g}"), value["low"]), value["high"]) if _is_range(value) else value
