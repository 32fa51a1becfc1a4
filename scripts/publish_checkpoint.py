"""Copy a finished run to saved_models/NAME, after checking that it was trained with the recipe models/NAME.toml."""

import argparse
import io
import json
import shutil
import tempfile
import tomllib
import zipfile
from pathlib import Path

import h5py
import numpy as np

from kerasreg.data.dataset import SPLIT_NAMES
from kerasreg.recipes import builders, evaluation
from kerasreg.zoo import checkpoints
from kerasreg_base import catalog, recipe_files
from kerasreg_base.checkpoints import Checkpoint, find_checkpoint
from kerasreg_base.hashing import hash_file

ROOT = Path(__file__).resolve().parent.parent
WEIGHTS_ENTRY = "model.weights.h5"
MAX_ACCURACY_DROP = 0.001


def cast_kernels(weights_bytes: bytes, dtype: str) -> bytes:
    """Return an HDF5 weights file with the arrays of rank 2 or more cast to `dtype`. Keras loads them as float32."""
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights_bytes)) as source, h5py.File(buffer, "w") as target:

        def copy_node(name: str, node: h5py.Group | h5py.Dataset) -> None:
            if isinstance(node, h5py.Group):
                target.create_group(name).attrs.update(node.attrs)
            else:
                target[name] = np.asarray(node, dtype if node.ndim > 1 else node.dtype)

        source.visititems(copy_node)
    return buffer.getvalue()


def compress_model_file(source_file: Path, target_file: Path, kernel_dtype: str) -> None:
    with zipfile.ZipFile(source_file) as source, zipfile.ZipFile(target_file, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, cast_kernels(content, kernel_dtype) if name == WEIGHTS_ENTRY else content)


def compress_checkpoint(run: Checkpoint, directory: Path, kernel_dtype: str) -> Checkpoint:
    """Write a compressed copy of the model to `directory`, and return it with a reevaluated card."""
    model_file = directory / catalog.MODEL_FILE
    compress_model_file(run.directory / catalog.MODEL_FILE, model_file, kernel_dtype)
    checkpoint = Checkpoint(directory, dict(run.card), run.recipe_file)
    card = checkpoint.card
    card["sha256"] = hash_file(model_file)
    card["fixed_outputs"] = checkpoints.compute_reference_outputs(checkpoints.load_model(checkpoint))
    card["metrics"] = {split: evaluation.evaluate_checkpoint(checkpoint, None, [], split)[0] for split in SPLIT_NAMES}
    for metric, original_score in run.card["metrics"]["validation"].items():
        score = card["metrics"]["validation"][metric]
        if metric.endswith("accuracy") and original_score - score > MAX_ACCURACY_DROP:
            raise SystemExit(
                f"{kernel_dtype} kernels lower the validation {metric} from {original_score:.4f} to {score:.4f}. "
                "Pass --float32."
            )
    return checkpoint


def read_training_config(recipe_file: Path) -> dict[str, object]:
    """Return the recipe with its defaults resolved and without its description."""
    return builders.resolve_defaults(recipe_files.read_recipe(recipe_file)).model_dump(exclude={"description"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the run directory")
    parser.add_argument("name", help="the recipe name, such as convnet.fashion_mnist.best")
    parser.add_argument("--float32", action="store_true", help="store the kernels in float32 instead of float16")
    parser.add_argument("--credit", help="the dataset's authors and license, if the data source does not provide them")
    arguments = parser.parse_args()

    run, recipe_file = find_checkpoint(arguments.run), ROOT / "models" / f"{arguments.name}.toml"
    if read_training_config(recipe_file) != read_training_config(run.recipe_file):
        parser.error(f"{arguments.run} was not trained with the recipe {recipe_file}.")
    output_directory, krz_file = ROOT / "saved_models" / arguments.name, run.directory / catalog.COMPRESSED_FILE
    # A `.krz` file is lossless, so the `.keras` file of the same checkpoint must be lossless too.
    kernel_dtype = "float32" if arguments.float32 or krz_file.exists() else "float16"
    with tempfile.TemporaryDirectory() as directory:
        card = compress_checkpoint(run, Path(directory), kernel_dtype).card
        output_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(directory, catalog.MODEL_FILE), output_directory / catalog.MODEL_FILE)
    if krz_file.exists():
        shutil.copyfile(krz_file, output_directory / catalog.COMPRESSED_FILE)
    # The run's card has an absolute path on the training machine; publish the recipe's `data.source` instead.
    source = tomllib.loads(recipe_file.read_text("utf-8"))["data"]["source"]
    card["data"] = card["data"] | {"source": source, "credit": arguments.credit or card["data"]["credit"]}
    card["recipe_sha256"] = hash_file(recipe_file)
    (output_directory / catalog.CARD_FILE).write_text(json.dumps(card, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
