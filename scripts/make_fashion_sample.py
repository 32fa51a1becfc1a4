"""Generate the bundled `fashion_sample` from the Fashion-MNIST files of Debian's dataset-fashion-mnist."""

import argparse
import gzip
from pathlib import Path

import numpy as np

OUTPUT_FILE = Path(__file__).resolve().parent.parent / "kerasreg" / "data" / "fashion_sample.npz"
CLASS_NAMES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
# The prefix of each split's source files, and its slice of each class's shuffled images.
SPLITS = {"train": ("train", slice(0, 500)), "validation": ("train", slice(500, 600)), "test": ("t10k", slice(0, 200))}


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory with the four *-ubyte.gz files")
    directory = parser.parse_args().directory
    arrays = {"class_names": np.array(CLASS_NAMES)}
    for split, (prefix, class_slice) in SPLITS.items():
        images = read_idx(directory / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
        labels = read_idx(directory / f"{prefix}-labels-idx1-ubyte.gz", 8)
        permutation = np.random.default_rng(0).permutation(len(labels))
        class_indices = [permutation[labels[permutation] == label][class_slice] for label in range(len(CLASS_NAMES))]
        indices = np.sort(np.concatenate(class_indices))
        arrays |= {f"x_{split}": images[indices], f"y_{split}": labels[indices]}
    np.savez_compressed(OUTPUT_FILE, allow_pickle=False, **arrays)
    print(f"{OUTPUT_FILE}: {OUTPUT_FILE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
