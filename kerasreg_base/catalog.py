"""The bundled recipes, checkpoints and dataset, and the file names inside a checkpoint."""

import fnmatch
import re
from pathlib import Path

from kerasreg_base import files
from kerasreg_base.errors import KerasregError

MODEL_FILE, CARD_FILE, RECIPE_FILE, COMPRESSED_FILE = "model.keras", "card.json", "recipe.toml", "model.krz"
CARD_FORMAT = 1
SAMPLE_DATASET = "fashion_sample"

type Card = files.JsonObject


def list_recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_find_resource_directory("_recipes", "models").glob("*.toml"))}


def list_checkpoint_directories() -> dict[str, Path]:
    card_files = sorted(_find_resource_directory("_checkpoints", "saved_models").glob(f"*/{CARD_FILE}"))
    return {path.parent.name: path.parent for path in card_files}


def list_pretrained(pattern: str = "*") -> list[str]:
    """List the bundled checkpoints.

    Args:
        pattern: A glob pattern that the names must match.

    Returns:
        The sorted names, for `kr.load_pretrained`.

    Example:
        >>> kr.list_pretrained("*.fashion_mnist.best")
        ['convnet.fashion_mnist.best']
    """
    return fnmatch.filter(list_checkpoint_directories(), pattern)


def read_card(directory: Path) -> Card:
    path = directory / CARD_FILE
    if not path.is_file():
        raise KerasregError(f"{directory} is not a checkpoint or finished run: it has no {CARD_FILE}.")
    return files.read_versioned_json(path, CARD_FORMAT, {"sha256", "class_names", "metrics"})


def is_path(source: str, base_directory: Path = Path()) -> bool:
    """Return whether the data source is a path rather than the name of a dataset."""
    is_name = re.fullmatch(r"[a-z][a-z\d_]*(/[\w-]+)?(:[\d.*]+)?", source)
    return source != SAMPLE_DATASET and (not is_name or (base_directory / source).exists())


def is_table(source: str) -> bool:
    return source.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".tab"))


def is_treebank(source: str) -> bool:
    """Return whether the data source is a CoNLL-U file or a directory that contains one."""
    return is_path(source) and bool(list_treebank_files(Path(source).expanduser()))


def list_treebank_files(path: Path) -> list[Path]:
    """Return the CoNLL-U files in a directory, or `path` itself if it is one."""
    paths = path.iterdir() if path.is_dir() else [path]
    return sorted(file for file in paths if re.fullmatch(r"[^.].*\.conllu(\.gz)?", file.name, re.IGNORECASE))


def _find_resource_directory(installed_name: str, checkout_name: str) -> Path:
    package_directory = Path(__file__).resolve().parent
    installed_directory = package_directory / installed_name
    return installed_directory if installed_directory.is_dir() else package_directory.parent / checkout_name
