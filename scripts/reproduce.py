"""Run an experiment from reproductions/, and write its results, table and plot."""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.reporting import ROOT, Measurements, add_output_argument, write_results

EXPERIMENT_NAMES = sorted({path.stem for path in (ROOT / "reproductions").glob("*.py")} - {"__init__", "experiment"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EXPERIMENT_NAMES)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs", "results"),
        metavar="DIR",
        help="the directory for NAME.md and NAME.png (default: runs/results)",
    )
    add_output_argument(parser)
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    start_time = time.perf_counter()
    result = importlib.import_module(f"reproductions.{arguments.name}").run_experiment()
    elapsed_seconds = time.perf_counter() - start_time

    table = write_results(arguments.output, arguments.name, Measurements(result.rows), elapsed_seconds=elapsed_seconds)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / f"{arguments.name}.md").write_text(table, "utf-8")
    if result.figure:
        result.figure.savefig(arguments.out / f"{arguments.name}.png")
    print(table)


if __name__ == "__main__":
    main()
