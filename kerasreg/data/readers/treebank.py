"""Parsing of tagged sentences in the CoNLL-U format of Universal Dependencies."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import conllu

from kerasreg.data.file_access import read_lines
from kerasreg.utils.splits import parse_split_name
from kerasreg_base.catalog import list_treebank_files
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_choice

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
TARGET_COLUMNS = ("upos", "xpos", "deprel", "feats")
# These override the parsers of `conllu`, since the columns are used as strings or not at all.
_FIELD_PARSERS = {name: lambda line, index: line[index] for name in COLUMNS[1:]}


class TaggedSentence(NamedTuple):
    """A sentence's words and, for each target, their tags. A missing tag is empty."""

    words: list[str]
    tags: dict[str, list[str]]


def read_splits(path: Path, targets: Sequence[str]) -> dict[str, list[TaggedSentence]]:
    """Return the sentences by split. In a directory, file names determine the splits. A single file is "train"."""
    for target in targets:
        check_choice("CoNLL-U column", target, TARGET_COLUMNS)
    splits: dict[str, list[TaggedSentence]] = {}
    for file in list_treebank_files(path):
        split = (parse_split_name(file.name) if path.is_dir() else None) or "train"
        splits.setdefault(split, []).extend(read_sentences(file, targets))
    return splits


def read_sentences(path: Path, targets: Sequence[str] = ()) -> list[TaggedSentence]:
    sentences = []
    for first_line, lines in _read_blocks(path):
        try:
            tokens = conllu.parse_token_and_metadata("\n".join(lines), COLUMNS, _FIELD_PARSERS)
        except conllu.exceptions.ParseException as error:
            raise KerasregError(f"{path}, in the sentence from line {first_line}: {error}") from error
        # Ranges such as 3-4 and empty nodes such as 8.1 are not words.
        words = [token for token in tokens if isinstance(token["id"], int)]
        if [word["id"] for word in words] != list(range(1, len(words) + 1)):
            raise KerasregError(
                f"{path}, from line {first_line}: word ids must be 1, 2, ..., with a blank line between sentences."
            )
        tags = {name: ["" if word[name] == "_" else word[name] for word in words] for name in targets}
        sentences.append(TaggedSentence([word["form"] for word in words], tags))
    if not sentences:
        raise KerasregError(f"{path} contains no sentences.")
    return sentences


def _read_blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each sentence's first line number and token lines. Check the column count, which `conllu` does not."""
    first_line = 0
    lines: list[str] = []
    for line_number, line in enumerate(map(str.strip, read_lines(path)), start=1):
        if line and not line.startswith("#"):
            if (column_count := len(re.split("\t| {2,}", line))) != len(COLUMNS):
                raise KerasregError(
                    f"{path}, line {line_number}: CoNLL-U has 10 columns, separated by tabs. Received: {column_count}"
                )
            first_line = first_line if lines else line_number
            lines.append(line)
        elif not line and lines:
            yield first_line, lines
            lines = []
    if lines:
        yield first_line, lines
