"""Time kerasreg against stock Keras and PyTorch. Each part prints a table and writes speed_PART.json."""

import argparse
import importlib
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks.reporting import add_output_argument, write_results

PARTS = ("accuracy", "throughput", "layers", "steps", "techniques", "commands", "neighbors")


def main() -> None:
    parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--rounds", type=int, help="the number of measurements per candidate (default: set by the part)"
    )
    add_output_argument(parser)
    arguments = parser.parse_args()
    if unknown_parts := sorted(set(arguments.parts) - set(PARTS)):
        parser.error(f"PART must be one of {', '.join(PARTS)}. Received: {', '.join(unknown_parts)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for name in arguments.parts or PARTS:
        part = importlib.import_module(f"benchmarks.speed.part_{name}")
        print(f"\n{part.__doc__}\n", flush=True)
        rounds = arguments.rounds or part.DEFAULT_ROUNDS
        command = f"{parser.prog} {name} --rounds {rounds}"
        print(write_results(arguments.output, f"speed_{name}", part.run_benchmark(rounds), command), flush=True)


if __name__ == "__main__":
    main()
