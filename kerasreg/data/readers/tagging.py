"""Treebanks as datasets with a row for each word, and plain text as unlabeled input."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from kerasreg.data import file_access
from kerasreg.data.dataset import CREDITS, Dataset, RawDataset, create_dataset
from kerasreg.data.label_subsampling import sample_label_masks
from kerasreg.data.preprocessing.text import Sentence, Vocabulary, split_sentences
from kerasreg.data.readers import treebank
from kerasreg.data.readers.registry import InputBatch, Reader, ReadOptions, register_reader
from kerasreg.data.readers.treebank import TaggedSentence
from kerasreg.data.specs import DataSpec
from kerasreg.utils.splits import split_rows
from kerasreg_base.catalog import is_treebank, list_treebank_files
from kerasreg_base.errors import KerasregError

DEFAULT_TARGET = "upos"
_TEXT_SUFFIXES = (".txt", ".txt.gz", ".tokens", ".conllu", ".conllu.gz")


@register_reader
class TreebankReader(Reader):
    """The reader of a CoNLL-U file, or of a directory of them."""

    description = "CoNLL-U files"
    priority = 1
    preprocessor_kind = Vocabulary.kind
    subsamples_labels = True

    def matches(self, source: str) -> bool:
        return is_treebank(source)

    def load(self, source: str, options: ReadOptions) -> Dataset:
        """Split the data and subsample the labels by whole sentences."""
        path = Path(source).expanduser()
        splits = treebank.read_splits(path, options.targets or [DEFAULT_TARGET])
        if "train" not in splits:
            raise KerasregError(f"{path} has no training file, such as 'train.conllu'.")
        for name, fraction in options.split_fractions.items():
            if name not in splits:
                partition = split_rows(np.zeros(len(splits["train"])), fraction, options.seed)
                splits["train"], splits[name] = [[splits["train"][index] for index in rows] for rows in partition]
        corpus: list[Sentence] = []
        if options.unlabeled_paths is not None:
            corpus += [sentence.words for sentence in splits["train"]]
            corpus += [words for file in options.unlabeled_paths for words in _read_text(file)]
        splits["train"] = _subsample_tags(splits["train"], path, options)
        labeled_sentences = [sentence.words for sentence in splits["train"]]
        vocabulary = cast("Vocabulary | None", options.preprocessor)
        vocabulary = vocabulary or Vocabulary.fit(labeled_sentences, corpus or labeled_sentences, options.window)
        data = create_dataset(_encode_splits(path, splits, vocabulary), "classification", {}, options.seed)
        return replace(data, unlabeled=vocabulary.windows(corpus) if corpus else None, preprocessing=vocabulary)

    def read_labeled(
        self, source: str, spec: DataSpec, targets: Sequence[str], training_targets: Sequence[str]
    ) -> RawDataset:
        path = Path(source).expanduser()
        splits = treebank.read_splits(path, targets or training_targets or [DEFAULT_TARGET])
        return _encode_splits(path, splits, cast("Vocabulary", spec.preprocessor))

    def read_inputs(self, path: Path, spec: DataSpec, *, is_only_path: bool) -> InputBatch:
        sentences = _read_text(path)
        words = [word for sentence in sentences for word in sentence]
        identifiers: dict[str, Sequence[object]] = {} if is_only_path else {"file": [str(path)] * len(words)}
        identifiers["sentence"] = [number for number, sentence in enumerate(sentences, start=1) for _ in sentence]
        identifiers["input"] = words
        return InputBatch(identifiers, cast("Vocabulary", spec.preprocessor).windows(sentences))


def _subsample_tags(sentences: list[TaggedSentence], path: Path, options: ReadOptions) -> list[TaggedSentence]:
    """Clear the tags outside the `labeled` fractions, and return the sentences that still have a tag."""
    masks = sample_label_masks(len(sentences), options.labeled, list(sentences[0].tags), options.seed)
    labeled_sentences = []
    for index, (words, all_tags) in enumerate(sentences):
        tags = {task: all_tags[task] if mask[index] else [""] * len(words) for task, mask in masks.items()}
        if any(map(any, tags.values())):
            labeled_sentences.append(TaggedSentence(words, tags))
    if not labeled_sentences:
        raise KerasregError(f"The training sentences of {path} have no tags in {', '.join(masks)}.")
    return labeled_sentences


def _read_text(path: Path) -> list[Sentence]:
    """Return the sentences of a text or CoNLL-U file, or of all such files under a directory."""
    files = sorted(file_access.list_files(path, _TEXT_SUFFIXES)) if path.is_dir() else [path]
    sentences: list[Sentence] = []
    for file in files:
        if list_treebank_files(file):
            sentences += [sentence.words for sentence in treebank.read_sentences(file)]
        else:
            sentences += split_sentences(file_access.read_lines(file))
    if not sentences:
        hint = " Text files must end in .txt or .conllu." if path.is_dir() else ""
        raise KerasregError(f"{path} contains no words.{hint}")
    return sentences


def _encode_splits(path: Path, splits: dict[str, list[TaggedSentence]], vocabulary: Vocabulary) -> RawDataset:
    encoded_splits = {}
    for name, sentences in splits.items():
        tasks = list(sentences[0].tags)
        y = {task: np.array([tag for sentence in sentences for tag in sentence.tags[task]]) for task in tasks}
        x = vocabulary.windows(sentence.words for sentence in sentences)
        encoded_splits[name] = x, y if len(tasks) > 1 else y[tasks[0]]
    credit = CREDITS.get(list_treebank_files(path)[0].name.partition("-ud-")[0], "")
    return RawDataset(str(path), encoded_splits, credit=credit)
