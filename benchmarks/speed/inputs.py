"""Input files of a given size, generated from Fashion-MNIST and a fixed seed."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import kerasreg as kr

EXAMPLE_COUNTS = (1280, 12_800)


def write_input_files(directory: Path, example_count: int) -> None:
    """Write `images.npz`, `photos/`, `frames/`, `table.csv` and `text.conllu`, each with `example_count` examples."""
    x, y = (array[:example_count] for array in kr.data.load("fashion_mnist").train)
    np.savez(directory / "images.npz", x=x, y=y, mean_intensity=x.mean(axis=(1, 2, 3)))
    for index, (image, label) in enumerate(zip(x[..., 0], y, strict=True)):
        for subdirectory in (directory / f"photos/{label}", directory / f"frames/{index // 100}"):
            subdirectory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(subdirectory / f"{index}.png")
    dataframe = pd.DataFrame(x[:, 14, :, 0] / 255).add_prefix("pixel")
    dataframe = dataframe.assign(intensity_bin=[f"level {value // 64}" for value in x[:, 7, 14, 0]], label=y)
    dataframe.to_csv(directory / "table.csv", index=False)
    sentences = np.random.default_rng(0).zipf(1.3, (example_count // 10, 10)) % 5000
    (directory / "text.conllu").write_text("\n".join(map(format_sentence, sentences)), "utf-8")


def format_sentence(word_ids: np.ndarray) -> str:
    """Return a CoNLL-U sentence whose word forms and tags are functions of `word_ids`."""
    return "".join(
        f"{position}\tw{chr(97 + word_id % 26) * (1 + word_id % 7)}\t_\tT{word_id % 5}" + "\t_" * 6 + "\n"
        for position, word_id in enumerate(word_ids, start=1)
    )
