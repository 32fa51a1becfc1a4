"""Run `kerasreg train` from a checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from kerasreg_cli.app import main

main(["train", *sys.argv[1:]])
