from hypothesis import given
from hypothesis import strategies as st

from kerasreg.data.preprocessing import text


def test_split_sentences_follows_english_treebank_conventions():
    line = 'Dr. Lee didn\u2019t pay $1,200.50 in the U.S. "It\'s well-known!" See http://a.org/b, or me@a.org.'
    assert [" ".join(words) for words in text.split_sentences([line, "", "next line"])] == [
        'Dr. Lee did n\u2019t pay $ 1,200.50 in the U.S. " It \'s well - known ! "',
        "See http://a.org/b , or me@a.org .",
        "next line",
    ]


@given(st.text())
def test_split_sentences_preserves_all_characters(line):
    assert "".join(word for words in text.split_sentences([line]) for word in words) == "".join(line.split())


@given(st.lists(st.lists(st.sampled_from(["a", "B", "rare"]), max_size=4), max_size=4), st.sampled_from([1, 3, 5]))
def test_windows_are_padded_at_sentence_boundaries(sentences, window):
    vocabulary = text.Vocabulary.fit([["a", "a", "b", "B", "rare"]], [], window)
    ids, padding = {"a": 2, "B": 3, "rare": 1}, [0] * (window // 2)
    padded_rows = [padding + [ids[word] for word in words] + padding for words in sentences]
    expected = [row[start : start + window] for row in padded_rows for start in range(len(row) - window + 1)]
    assert vocabulary.windows(sentences)[..., 0].tolist() == expected
