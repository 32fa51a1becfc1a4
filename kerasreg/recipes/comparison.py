"""Comparing several recipes on the same splits and seeds."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

from kerasreg import techniques
from kerasreg_base.catalog import Card
from kerasreg_base.errors import KerasregError, format_names
from kerasreg_base.recipe_schema import Recipe, TomlTable
from kerasreg_base.validation import check_choice

_SPLIT_KEYS = ("source", "validation", "test", "seed")
_CONFIDENCE_LEVEL = 0.95


def parse_techniques(text: str) -> list[TomlTable]:
    """Parse `Dropout(0.3), L2(1e-4, where="conv*")` or `none` into recipe entries, without executing it."""
    if text.strip().lower() in ("", "none"):
        return []
    try:
        calls: Any = ast.parse(f"[{text.strip().removeprefix('[').removesuffix(']')}]", mode="eval").body
        return [_parse_call(call) for call in calls.elts]
    except KerasregError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise KerasregError(f"Write techniques like 'Dropout(0.3), L2(1e-4)', or 'none'. Received: {text!r}") from error


def _parse_call(node: ast.expr) -> TomlTable:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = check_choice("`technique`", ast.unparse(call.func).removeprefix("kr."), techniques.__all__)
    arguments = inspect.signature(getattr(techniques, name)).bind_partial(*call.args).arguments
    arguments |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
    return {"type": name} | {key: ast.literal_eval(value) for key, value in arguments.items()}


def check_same_splits(recipes: Mapping[str, Recipe]) -> None:
    (first_name, first_recipe), *other_recipes = recipes.items()
    for name, recipe in other_recipes:
        differing_keys = [key for key in _SPLIT_KEYS if getattr(first_recipe.data, key) != getattr(recipe.data, key)]
        if key_names := format_names(f"data.{key}" for key in differing_keys):
            raise KerasregError(f"{first_name} and {name} differ in {key_names}, so their splits would differ.")


def offset_seeds(recipe: Recipe, offset: int, vary_splits: bool) -> Recipe:
    data = recipe.data.model_copy(update={"seed": recipe.data.seed + offset}) if vary_splits else recipe.data
    return recipe.model_copy(update={"seed": recipe.seed + offset, "data": data})


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and the half-width of its 95% Student's t interval, which is NaN for one seed."""

    mean: float
    margin: float

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        if len(samples) < 2:
            return cls(float(np.mean(samples)), np.nan)
        critical_value = stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, len(samples) - 1)
        return cls(float(np.mean(samples)), float(stats.sem(samples) * critical_value))

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + ("" if np.isnan(self.margin) else f" \u00b1 {self.margin:{spec.lstrip('+')}}")


@dataclass(frozen=True)
class ComparisonRow:
    """One metric of one recipe. `test_minus_first` is its difference from the first recipe, paired by seed."""

    name: str
    metric: str
    validation: Estimate
    test: Estimate
    test_minus_first: Estimate
    seconds: float

    def to_record(self) -> dict[str, object]:
        """Return the row of `comparison.csv`."""
        record: dict[str, object] = {"name": self.name, "metric": self.metric}
        for key in ("validation", "test", "test_minus_first"):
            estimate = getattr(self, key)
            record |= {key: float(f"{estimate.mean:.6g}"), f"{key}_margin": float(f"{estimate.margin:.6g}")}
        return record | {"seconds": round(self.seconds, 1)}


def summarize_runs(cards: Mapping[str, Sequence[Card]]) -> list[ComparisonRow]:
    """Return a row for every recipe and common metric other than a loss. `cards` has one card per seed, by name."""
    test_scores = {name: _collect_scores(runs, "test") for name, runs in cards.items()}
    validation_scores = {name: _collect_scores(runs, "validation") for name, runs in cards.items()}
    baseline = next(iter(test_scores.values()))
    common_metrics = [key for key in baseline if all(key in scores for scores in test_scores.values())]
    if not (metrics := [key for key in common_metrics if not key.endswith("loss")]):
        raise KerasregError("The recipes have no target in common.")
    rows = []
    for metric in metrics:
        for name, runs in cards.items():
            test_samples = test_scores[name][metric]
            samples = (validation_scores[name][metric], test_samples, test_samples - baseline[metric])
            validation_score, test_score, difference = map(Estimate.from_samples, samples)
            seconds = float(np.mean([card["training_seconds"] for card in runs]))
            rows.append(ComparisonRow(name, metric, validation_score, test_score, difference, seconds))
    return rows


def _collect_scores(cards: Sequence[Card], split: str) -> dict[str, np.ndarray]:
    """Return the scores by metric. The first task's prefix is removed, for comparison with single-task models."""
    class_names, scores = cards[0]["class_names"], [card["metrics"][split] for card in cards]
    prefix = f"{next(iter(class_names))}_" if isinstance(class_names, dict) else ""
    return {metric.removeprefix(prefix): np.array([run.get(metric, np.nan) for run in scores]) for metric in scores[0]}
