"""Command lines and the environment for running this checkout's kerasreg in a subprocess."""

import os
import sys

from benchmarks.reporting import ROOT

KERASREG_COMMAND = [sys.executable, "-m", "kerasreg_cli"]
TRAIN_COMMAND = [sys.executable, str(ROOT / "scripts" / "train.py")]


def create_environment() -> dict[str, str]:
    """Return environment variables that unbuffer the output and put this checkout on the import path."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONPATH": search_path}
