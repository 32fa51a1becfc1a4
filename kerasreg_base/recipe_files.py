"""Finding, reading, overriding and validating recipes."""

import tomllib
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from kerasreg_base import catalog, files
from kerasreg_base.catalog import RECIPE_FILE
from kerasreg_base.errors import KerasregError, format_names, suggest_names
from kerasreg_base.recipe_schema import RECIPE_FORMAT, Recipe, Section, TomlTable
from kerasreg_base.validation import check_format_version

# A dotted key and its value, such as `("training.epochs", 5)`.
type Override = tuple[str, object]

_DATASET_HINT = "Pass a dataset as `data.source`."


def find_recipe(name_or_path: str) -> Path:
    """Return the recipe file for a file path, the name of a bundled recipe, or a run directory."""
    bundled_files, path = catalog.list_recipe_files(), Path(name_or_path).expanduser()
    is_table = catalog.is_table(name_or_path)
    if path.is_file() and not is_table:
        return path
    if name_or_path in bundled_files:
        return bundled_files[name_or_path]
    if (path / RECIPE_FILE).is_file():
        return path / RECIPE_FILE
    if is_table or path.is_dir():
        raise KerasregError(f"{name_or_path} is not a recipe or run directory. {_DATASET_HINT}")
    raise KerasregError(f"There is no recipe or file {name_or_path!r}. {suggest_names(path.name, bundled_files)}")


def read_recipe(path: Path, source: str | None = None, overrides: Sequence[Override] = ()) -> Recipe:
    """Read and validate a recipe. `source` and `overrides` are as in `validate_recipe`.

    Relative paths are resolved against the file's directory or, in a bundled recipe, the working directory.
    """
    try:
        config = tomllib.loads(files.read_text(path))
    except UnicodeDecodeError as error:
        raise KerasregError(f"{path} is not a recipe: it is not UTF-8 text. {_DATASET_HINT}") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise KerasregError(f"{path} is not valid TOML: {error}") from error
    if not config:
        raise KerasregError(f"{path} is empty.")
    if path.resolve() not in catalog.list_recipe_files().values():
        _resolve_paths(config, path.parent)
    return validate_recipe(config, path.name, source, overrides)


def validate_recipe(
    config: TomlTable, label: str, source: str | None = None, overrides: Sequence[Override] = ()
) -> Recipe:
    """Apply `source` and `overrides` to `config` in place, and validate the result.

    Args:
        config: The parsed TOML.
        label: The name of the recipe in error messages.
        source: A replacement for `data.source`. It resets `data.target`, except for a treebank, since all
            treebanks have the same columns.
        overrides: Values for dotted keys.
    """
    if source is not None and isinstance(data := config.setdefault("data", {}), dict):
        data["source"] = source
        if not catalog.is_treebank(source):
            data.pop("target", None)
    for key, value in overrides:
        _apply_override(config, key, value)
    _resolve_paths(config, Path.cwd())
    if isinstance(config.get("format"), int):
        check_format_version(label, config["format"], RECIPE_FORMAT)
    try:
        return Recipe.model_validate(config)
    except pydantic.ValidationError as error:
        raise KerasregError(f"{label}: {_format_validation_error(error.errors()[0])}") from error


def _resolve_paths(config: TomlTable, base_directory: Path) -> None:
    """Make the paths in `config` absolute, in place. Values of the wrong type are left to validation."""

    def resolve_path(path: object) -> object:
        return str((base_directory / Path(path).expanduser()).resolve()) if isinstance(path, str) else path

    sections = {name: section for name, section in config.items() if isinstance(section, dict)}
    data, model = sections.get("data", {}), sections.get("model", {})
    if isinstance(model.get("start"), str) and model["start"] not in catalog.list_recipe_files():
        model["start"] = resolve_path(model["start"])
    if isinstance(data.get("source"), str) and catalog.is_path(data["source"], base_directory):
        data["source"] = resolve_path(data["source"])
    for key in data.keys() & {"unlabeled", "videos"}:
        data[key] = list(map(resolve_path, data[key])) if isinstance(data[key], list) else resolve_path(data[key])


def _apply_override(config: TomlTable, key: str, value: object) -> None:
    *parent_keys, leaf_key = key.split(".")
    node: Any = config
    for part in parent_keys:
        node = node[_find_entry_index(node, part, key)] if isinstance(node, list) else node.setdefault(part, {})
        if not isinstance(node, dict | list):
            raise KerasregError(f"Cannot set {key}: {part!r} is not a table or an array.")
    node[_find_entry_index(node, leaf_key, key) if isinstance(node, list) else leaf_key] = value


def _find_entry_index(entries: list[object], selector: str, key: str) -> int:
    """Return the index of the one entry whose index, `name` or `type` matches `selector`."""
    entry_names = [(entry.get("name"), entry.get("type")) if isinstance(entry, dict) else () for entry in entries]
    selectors = [map(_normalize_name, (index, *names)) for index, names in enumerate(entry_names)]
    matches = [index for index, candidates in enumerate(selectors) if _normalize_name(selector) in candidates]
    if len(matches) != 1:
        choices = format_names(f"{index} ({names[1]})" if names else index for index, names in enumerate(entry_names))
        hint = "" if matches else " To add an entry, set the whole array."
        raise KerasregError(
            f"Cannot set {key}: {selector!r} matches {len(matches)} entries of: {choices or 'none'}.{hint}"
        )
    return matches[0]


def _normalize_name(name: object) -> str:
    """Map a class name such as "DropConnect" and its logged name "drop_connect" to the same string."""
    return str(name).lower().replace("_", "")


def _format_validation_error(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"]]
    key = ".".join(location)
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {key!r}. {suggest_names(location[-1], _list_candidate_keys(location))}"
        case "missing":
            return f"the key {key!r} is missing."
        case "model_type":
            return f"{key!r} must be a table. Received: {error['input']!r}"
    return f"{key}: {error['msg']}. Received: {error['input']!r}"


def _list_candidate_keys(location: Sequence[str]) -> list[str]:
    """Return the key of the same name in a subsection, if there is one, and otherwise the keys of the section."""
    *parents, unknown_key = location
    section: Any = Recipe
    for part in parents:
        section = _get_subsection(section, part)
    for name in reversed(section.model_fields):
        if (subsection := _get_subsection(section, name)) and unknown_key in subsection.model_fields:
            return [f"{name}.{unknown_key}"]
    return list(section.model_fields)


def _get_subsection(section: type[Section], name: str) -> type[Section] | None:
    annotation = section.model_fields[name].annotation
    types = (annotation, *typing.get_args(annotation))
    return next((option for option in types if isinstance(option, type) and issubclass(option, Section)), None)
