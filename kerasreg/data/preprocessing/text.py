"""Tokenization, and encoding of sentences as windows of token ids."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from kerasreg.data.preprocessing.registry import Config, register_preprocessor
from kerasreg.data.specs import InputSpec
from kerasreg_base.errors import KerasregError
from kerasreg_base.validation import check_count

type Sentence = Sequence[str]

PADDING_ID, UNKNOWN_ID = 0, 1
MAX_ENTRIES = 20_000
_SUFFIX_LENGTH, _MIN_TOKEN_COUNT = 3, 2
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
# As in English treebanks, clitics, punctuation and hyphens are tokens, and URLs, numbers and initials are not split.
_TOKEN = re.compile(
    r"""(?:https?://|www\.)\S*[\w/] | \w[\w.+-]{0,63}@\w[\w.-]*\w | <unk>
    | \d+(?:[.,:/]\d+)+ | (?:[^\W\d_]\.){2,} | (?:Mrs?|Ms|Dr|Prof|St|Jr|Inc|vs|etc)\.
    | (?:Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec|Figs?|No|Vol|pp?)\.(?=[ ]?\d)
    | [^\W\d_]{1,20}(?=n['\u2019]t\b) | n['\u2019]t\b | can(?=not\b) | ['\u2019](?:s|m|d|ll|re|ve)\b
    | [\w\u0300-\u036f]+ | [.!?]+ | -+ | \S""",
    re.VERBOSE | re.IGNORECASE,
)
_CLOSING_PUNCTUATION = set("\"')]\u2019\u201d")


def split_sentences(lines: Iterable[str]) -> Iterator[list[str]]:
    """Tokenize plain text into sentences by English rules. A line break always ends a sentence."""
    for line in lines:
        sentence: list[str] = []
        has_ended = False
        for match in _TOKEN.finditer(line):
            word, follows_space = match[0], line[match.start() - 1].isspace()
            if has_ended and follows_space and not word[0].islower():
                yield sentence
                sentence = []
            is_terminator = word[-1] in ".!?" and not word[0].isalnum()
            has_ended = is_terminator or (has_ended and word in _CLOSING_PUNCTUATION and bool(sentence))
            sentence.append(word)
        if sentence:
            yield sentence


def extract_features(word: str) -> tuple[str, str, str]:
    """Return the word in lowercase with digits replaced by 0, its suffix, and its shape, such as "Aa"."""
    word = unicodedata.normalize("NFC", word).translate(_ASCII_PUNCTUATION)
    normalized_word = re.sub(r"\d", "0", word.lower())
    symbols = ("A" if char.isupper() else "a" if char.isalpha() else "0" if char.isdigit() else char for char in word)
    shape = "".join(symbol for symbol, _ in itertools.groupby(symbols))[:3]
    return normalized_word, normalized_word[-_SUFFIX_LENGTH:], shape


@register_preprocessor
@dataclass(frozen=True)
class Vocabulary:
    """The `Preprocessor` of text: it converts sentences to the inputs of `window_tagger`.

    Attributes:
        entries: The known words, suffixes and shapes. Their ids start at 2; 0 is padding and 1 is unknown.
        window: The number of words that are read for each tag.
    """

    kind: ClassVar[str] = "text"

    entries: Sequence[Sequence[str]]
    window: int

    def __repr__(self) -> str:
        return f"Vocabulary(sizes={self.sizes}, window={self.window})"

    @classmethod
    def fit(cls, labeled_sentences: Iterable[Sentence], corpus: Iterable[Sentence], window: int) -> "Vocabulary":
        """Select the most frequent features seen at least twice, first in `labeled_sentences`, then in `corpus`."""
        if not check_count("`window`", window) % 2:
            raise KerasregError(f"`window` must be odd, so that it has a center word. Received: {window}")
        entries = []
        for counters in zip(_count_features(labeled_sentences), _count_features(corpus), strict=True):
            token_counts = itertools.chain.from_iterable(counter.most_common() for counter in counters)
            ranked_tokens = [token for token, count in token_counts if count >= _MIN_TOKEN_COUNT]
            entries.append(list(dict.fromkeys(ranked_tokens))[:MAX_ENTRIES])
        return cls(entries, window)

    def get_config(self) -> Config:
        # No entry contains a line break, and one string is much shorter in JSON than a list.
        return {"kind": self.kind, "window": self.window, "entries": ["\n".join(tokens) for tokens in self.entries]}

    @classmethod
    def from_config(cls, config: Config) -> "Vocabulary":
        return cls([text.split("\n") if text else [] for text in config["entries"]], config["window"])

    def describe(self) -> str:
        return f"vocabulary of {self.sizes[0]:,} words"

    @property
    def sizes(self) -> list[int]:
        """The number of word, suffix and shape ids."""
        return [len(tokens) + 2 for tokens in self.entries]

    @property
    def input_spec(self) -> InputSpec:
        """The specification of the result of `windows`."""
        return InputSpec("text", (self.window, len(self.entries)), "int16", (0, max(self.sizes) - 1), tuple(self.sizes))

    @property
    def target_names(self) -> dict[str, str]:
        """Empty, since tasks are named after their CoNLL-U columns."""
        return {}

    def windows(self, sentences: Iterable[Sentence]) -> np.ndarray:
        """Encode each word with its context. Windows are padded at sentence boundaries.

        Args:
            sentences: Lists of words.

        Returns:
            An int16 array with shape `(word_count, window, 3)`: the ids of each word, its suffix and its shape.
        """
        padding = [0] * (self.window // 2)
        # Each distinct word is encoded once. Index 0 is padding.
        index_by_word: dict[str, int] = {}
        padded_indices = list(padding)
        for sentence in sentences:
            padded_indices += [index_by_word.setdefault(word, len(index_by_word) + 1) for word in sentence] + padding
        word_ids = np.array([[PADDING_ID] * len(self.entries), *map(self._encode_word, index_by_word)], "int16")
        indices = np.array(padded_indices, "int32")
        centers = np.flatnonzero(indices).astype("int32")
        return word_ids[indices][centers[:, None] + np.arange(-len(padding), len(padding) + 1, dtype="int32")]

    def _encode_word(self, word: str) -> list[int]:
        return [ids.get(token, UNKNOWN_ID) for ids, token in zip(self._token_ids, extract_features(word), strict=True)]

    @cached_property
    def _token_ids(self) -> list[dict[str, int]]:
        return [{token: index for index, token in enumerate(tokens, start=2)} for tokens in self.entries]


def _count_features(sentences: Iterable[Sentence]) -> list[Counter[str]]:
    counters: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for word, count in Counter(itertools.chain.from_iterable(sentences)).items():
        for counter, feature in zip(counters, extract_features(word), strict=True):
            counter[feature] += count
    return counters
