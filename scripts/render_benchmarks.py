"""Regenerate the tables in docs/benchmarks/ from benchmarks/results/ and saved_models/.

A table is delimited by `<!-- table: NAME ... -->` and `<!-- end table -->`. Each NAME is a result file without its
extension, or one of the zoo's tables. The rows of several result files are concatenated.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import zoo_tables
from benchmarks.reporting import ROOT, ResultFile, read_results
from benchmarks.tables import format_results

PAGES_DIRECTORY = ROOT / "docs" / "benchmarks"
TABLE_PATTERN = re.compile(r"<!-- table: (?P<names>[^\n]+?) -->\n.*?<!-- end table -->", re.DOTALL)


def format_provenance(results: ResultFile) -> str:
    """Return the command, hardware, library versions, commit and run time as a list item."""
    versions = ", ".join(f"{library} {version}" for library, version in (results["versions"] or {}).items())
    command = f"`{results['command']}`" if results["command"] else None
    fields = {"Command": command, "Hardware": results["hardware"], "Versions": versions, "Commit": results["commit"]}
    if seconds := results["elapsed_seconds"]:
        fields["Run time"] = f"{seconds:.0f} s" if seconds < 60 else f"{seconds / 60:.0f} min"
    return "- " + " ".join(f"{label}: {value or 'not recorded'}." for label, value in fields.items()) + "\n"


def render_table(names: Sequence[str]) -> str:
    if names[0] in zoo_tables.COLUMNS:
        return zoo_tables.format_zoo_table(names[0])
    result_files = [read_results(name) for name in names]
    rows = [row for results in result_files for row in results["rows"]]
    table = format_results(names[0], rows, result_files[0]["summary"])
    notes = [f"{note}\n" for results in result_files for note in results["notes"]]
    return "\n".join([table, *notes, "".join(map(format_provenance, result_files))])


def render_page(text: str) -> str:
    return TABLE_PATTERN.sub(
        lambda match: f"<!-- table: {match['names']} -->\n\n{render_table(match['names'].split())}\n<!-- end table -->",
        text,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for page in sorted(PAGES_DIRECTORY.glob("*.md")):
        page.write_text(render_page(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
