"""Writers of the data files that several test modules use."""

import csv
import io

import numpy as np

# Two classes of words with the same suffix and shape, so that only the context distinguishes them.
NOUNS, VERBS = ([f"{prefix}{letter}ing" for letter in "abcdefghijklmnopqrst"] for prefix in "bc")


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def write_treebank(path, sentence_count):
    rng = np.random.default_rng(0)
    lines = []
    for _ in range(sentence_count):
        sentence = [("the", "DET"), (rng.choice(NOUNS), "NOUN"), ("will", "AUX"), (rng.choice(VERBS), "VERB")]
        for word_id, (word, tag) in enumerate(sentence, start=1):
            lines.append(f"{word_id}\t{word}\t_\t{tag}\t{tag[0]}\t_\t0\t_\t_\t_")
        lines.append("")
    path.write_text("\n".join(lines))
    return path
