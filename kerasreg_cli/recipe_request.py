"""The recipe that a command's arguments select."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kerasreg_base import catalog, recipe_files
from kerasreg_base.checkpoints import find_checkpoint
from kerasreg_base.errors import KerasregError
from kerasreg_base.recipe_schema import Recipe

if TYPE_CHECKING:
    from kerasreg.data import Dataset

_DEFAULT_RECIPE = "convnet.fashion_sample.default"
_OPTIONS_LABEL = "--set"


class RecipeRequest:
    """A recipe with its overrides, validated before Keras is imported so that errors are reported immediately.

    Args:
        recipe: The `RECIPE` argument.
        source: The `--data` option.
        data_options: Values for keys of the `data` section. `None` leaves a key unchanged.
        assignments: The `--set` options.
        seed: The `--seed` option.

    Attributes:
        name: The default name of the run directory.
        run_directory: The directory that contains the recipe, if that is a run directory.
    """

    def __init__(
        self,
        recipe: str | None,
        source: str | None,
        data_options: Mapping[str, object],
        assignments: Sequence[str] | None,
        seed: int | None = None,
    ) -> None:
        if data_options.get("target") and source is None and recipe is None:
            raise KerasregError("--target requires --data or a recipe.")
        self._source, self._overrides = source, [_parse_assignment(text) for text in assignments or ()]
        for key, value in ({f"data.{name}": value for name, value in data_options.items()} | {"seed": seed}).items():
            if value is not None:
                self._overrides.append((key, value[0] if isinstance(value, list) and len(value) == 1 else value))
        if recipe is None and "model.start" in dict(self._overrides):
            # The checkpoint's architecture replaces the default one.
            self._overrides.insert(0, ("model", {}))
        has_data_options = any(value is not None for value in (source, *data_options.values()))
        self._is_inferred_from_data = recipe is None and has_data_options
        path = recipe_files.find_recipe(recipe or _DEFAULT_RECIPE)
        self.run_directory = path.parent if path.name == catalog.RECIPE_FILE else None
        if self._is_inferred_from_data:
            overrides = [(key, value) for key, value in self._overrides if key.startswith(("data.", "model"))]
            self._recipe = recipe_files.validate_recipe({}, _OPTIONS_LABEL, source, overrides)
            self.name = re.sub(r"[^\w-]+", "_", Path(self._recipe.data.source).name.partition(".")[0]) or "run"
        else:
            self._recipe = recipe_files.read_recipe(path, source, self._overrides)
            self.name = path.resolve().parent.name if self.run_directory else path.stem
        if self._recipe.model.start:
            find_checkpoint(self._recipe.model.start)

    def resolve_recipe(self) -> tuple[Recipe, "Dataset | None"]:
        """Return the completed recipe, and its dataset if that was already loaded to infer the recipe."""
        from kerasreg.recipes import builders, datasets, defaults

        if not self._is_inferred_from_data:
            return builders.resolve_defaults(self._recipe), None
        data = datasets.load_section(self._recipe.data)
        config = defaults.create_default_recipe(data, self._recipe.data, self._recipe.model)
        recipe = recipe_files.validate_recipe(config, _OPTIONS_LABEL, self._source, self._overrides)
        recipe = builders.resolve_defaults(recipe)
        is_reusable = datasets.uses_unlabeled_data(recipe) == (data.unlabeled is not None)
        return recipe, datasets.adapt_targets(recipe, data) if is_reusable else None


def _parse_assignment(assignment: str) -> recipe_files.Override:
    """Parse `KEY=VALUE`. A value that is not valid TOML is a string."""
    key, separator, value = (part.strip() for part in assignment.partition("="))
    if not key or not separator:
        raise KerasregError(f"--set takes KEY=VALUE, such as training.epochs=5. Received: {assignment!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
