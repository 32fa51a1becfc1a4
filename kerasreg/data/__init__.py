"""Loading, splitting and describing datasets."""

from kerasreg.data.dataset import Dataset
from kerasreg.data.loading import load
from kerasreg.data.mixing import mix
from kerasreg.data.neighbors import nearest_neighbors
from kerasreg.data.preprocessing.registry import Preprocessor, deserialize_preprocessor
from kerasreg.data.specs import DataSpec, InputSpec, TaskSpec

__all__ = [
    "DataSpec",
    "Dataset",
    "InputSpec",
    "Preprocessor",
    "TaskSpec",
    "deserialize_preprocessor",
    "load",
    "mix",
    "nearest_neighbors",
]
