"""One reader for each data format. Importing a module registers its reader."""

from kerasreg.data.readers import coil, idx, image_directory, named_dataset, npz, tables, tagging

__all__ = ["coil", "idx", "image_directory", "named_dataset", "npz", "tables", "tagging"]
