"""Finding and verifying checkpoints. The directory of a finished run is a checkpoint too."""

import os
from dataclasses import dataclass
from pathlib import Path

from kerasreg_base import catalog
from kerasreg_base.catalog import MODEL_FILE, RECIPE_FILE, Card
from kerasreg_base.errors import KerasregError, suggest_names
from kerasreg_base.hashing import hash_file


@dataclass(frozen=True)
class Checkpoint:
    """A directory whose model file matches the SHA-256 in its card."""

    directory: Path
    card: Card
    recipe_file: Path


def find_checkpoint(name_or_path: str | os.PathLike[str]) -> Checkpoint:
    """Return the bundled checkpoint with this name, or the checkpoint at this path, after verifying its hash."""
    name, bundled_directories = os.fspath(name_or_path), catalog.list_checkpoint_directories()
    if name in bundled_directories:
        directory, recipe_file = bundled_directories[name], catalog.list_recipe_files()[name]
    else:
        path = Path(name).expanduser()
        directory = path.parent if path.name == MODEL_FILE else path
        recipe_file = directory / RECIPE_FILE
    if not directory.is_dir():
        suggestion = suggest_names(directory.name, bundled_directories)
        raise KerasregError(f"There is no checkpoint or run directory {name!r}. {suggestion}")
    card = catalog.read_card(directory)
    if not (directory / MODEL_FILE).is_file():
        raise KerasregError(f"The checkpoint {name!r} is corrupt: {MODEL_FILE} is missing.")
    if hash_file(directory / MODEL_FILE) != card["sha256"]:
        raise KerasregError(f"The checkpoint {name!r} is corrupt: the SHA-256 of {MODEL_FILE} does not match its card.")
    return Checkpoint(directory, card, recipe_file)
