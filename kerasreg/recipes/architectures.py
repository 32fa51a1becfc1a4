"""The architecture that a recipe's `model` section specifies."""

from pathlib import Path

from kerasreg.models.registry import DATA_ARGUMENTS, FACTORIES, ModelFactory
from kerasreg.recipes import instantiation
from kerasreg_base import recipe_files
from kerasreg_base.checkpoints import find_checkpoint
from kerasreg_base.recipe_schema import ModelSection, TomlTable


def get_factory(section: ModelSection) -> ModelFactory:
    return instantiation.get_registered(FACTORIES, section.factory, "model.factory")


def resolve_architecture(section: ModelSection) -> ModelSection:
    """Return `section` with every argument set. Omitted keys come from the checkpoint `start`, or are defaults."""
    has_factory = "factory" in section.model_fields_set
    is_complete = has_factory and _get_defaults(section).keys() <= section.arguments.keys()
    if section.start and not is_complete and (path := find_checkpoint(section.start).recipe_file).is_file():
        checkpoint_architecture = read_architecture(path)
        if not has_factory or section.factory == checkpoint_architecture["factory"]:
            section = ModelSection(**checkpoint_architecture | section.arguments, start=section.start)
    instantiation.check_arguments(get_factory(section).build, section.arguments, "model", DATA_ARGUMENTS)
    return ModelSection(**get_architecture(section), start=section.start)


def get_architecture(section: ModelSection) -> TomlTable:
    """Return the name of the factory and its arguments, with the factory's defaults for omitted ones."""
    return {"factory": section.factory} | _get_defaults(section) | section.arguments


def read_architecture(recipe_file: Path) -> TomlTable:
    return get_architecture(recipe_files.read_recipe(recipe_file).model)


def _get_defaults(section: ModelSection) -> TomlTable:
    return instantiation.get_default_arguments(get_factory(section).build, DATA_ARGUMENTS)
