"""MkDocs hooks that list the technique cards and generate the recipe and CLI references. They do not import Keras."""

import json
import re
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig

from kerasreg_base.recipe_schema import Recipe
from kerasreg_cli.app import app

type JsonSchema = dict[str, Any]

_BOUND_OPERATORS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def on_config(config: MkDocsConfig) -> None:
    """Fill the "Techniques" section of the navigation."""
    section = next(entry for entry in config.nav or [] if "Techniques" in entry)
    names = sorted((path.name for path in Path(config.docs_dir, "techniques").glob("*.md")), key=str.lower)
    section["Techniques"] = [f"techniques/{name}" for name in names]


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace each `<!-- generated: NAME -->` comment with the reference of that name."""
    renderers = {"recipe": render_recipe_reference, "cli": render_cli_reference}
    return re.sub(r"<!-- generated: (\w+) -->", lambda match: renderers[match[1]](), markdown)


def render_recipe_reference() -> str:
    """Return a Markdown section for the top-level keys and for each table of a recipe."""
    schema = Recipe.model_json_schema()
    top_level_keys, sections = {}, []
    for name, field in schema["properties"].items():
        variant = field.get("anyOf", [field])[0]
        reference = variant.get("items", variant).get("$ref")
        if reference is None:
            top_level_keys[name] = field
            continue
        definition = schema["$defs"][reference.rpartition("/")[2]]
        if "items" in variant:
            sections += [f"## `[[{name}]]`", f"{field['description']} {definition['description']}"]
        elif field["default"] is None:
            sections += [f"## `[{name}]`", f"{definition['description']} {field['description']}"]
        else:
            sections += [f"## `[{name}]`", definition["description"]]
        sections.append(_format_key_table(definition["properties"]))
    return "\n\n".join(["## Top-level keys", _format_key_table(top_level_keys), *sections])


def render_cli_reference() -> str:
    """Return a Markdown section with the `--help` text of each command."""
    sections = []
    for name, command in typer.main.get_group(app).commands.items():
        context = typer.Context(command, info_name=f"kerasreg {name}", terminal_width=100)
        sections.append(f"## `kerasreg {name}`\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(sections)


def _format_key_table(fields: dict[str, JsonSchema]) -> str:
    rows = ["| Key | Type | Default | Description |", "|---|---|---|---|"]
    for name, field in fields.items():
        description = " ".join(field["description"].split())
        rows.append(f"| `{name}` | {_format_type(field)} | {_format_default(field)} | {description} |")
    return "\n".join(rows)


def _format_default(field: JsonSchema) -> str:
    if "default" not in field:
        return "required"
    return "unset" if field["default"] is None else f"`{json.dumps(field['default'])}`"


def _format_type(field: JsonSchema) -> str:
    if "anyOf" in field:
        return " or ".join(_format_type(variant) for variant in field["anyOf"] if variant.get("type") != "null")
    if "enum" in field or "const" in field:
        return ", ".join(f"`{json.dumps(value)}`" for value in field.get("enum") or [field["const"]])
    if field["type"] == "array":
        return f"array of {_format_type(field['items'])}s"
    if field["type"] == "object":
        return f"table of {_format_type(field['additionalProperties'])}s"
    bounds = " and ".join(f"{operator} {field[key]}" for key, operator in _BOUND_OPERATORS.items() if key in field)
    return f"{field['type']} {bounds}".strip()
