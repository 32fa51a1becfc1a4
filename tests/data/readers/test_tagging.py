import csv
import gzip
import io
import json

import pytest
from cli_helpers import read_history
from data_helpers import write_treebank
from helpers import assert_same_weights, run_command

import kerasreg as kr
from kerasreg.data import file_access
from kerasreg.data.readers import treebank
from kerasreg.recipes import builders

SAMPLE_TREEBANK = """\
# text = I can't
1\tI\tI\tPRON\tPRP\t_\t2\tnsubj\t_\t_
2-3\tcan't\t_\t_\t_\t_\t_\t_\t_\t_
2\tca\tcan\tAUX\tMD\t_\t0\troot\t_\t_
3\tn't\tnot\tPART\t_\t_\t2\tadvmod\t_\t_
3.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_

1\t#\t#\tSYM\tNN\t_\t0\troot\t_\t_
"""


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_TREEBANK,
        "\ufeff" + SAMPLE_TREEBANK.replace("\n", "\r\n"),
        "\n\n" + SAMPLE_TREEBANK.replace("\n\n", "\n \t\n\n").rstrip(),
        SAMPLE_TREEBANK.replace("\t", "    "),
    ],
    ids=["clean", "windows", "blank lines", "spaces"],
)
def test_read_sentences_skips_ranges_and_empty_nodes(content, tmp_path):
    (tmp_path / "a.conllu.gz").write_bytes(gzip.compress(content.encode()))
    first_sentence, second_sentence = treebank.read_sentences(tmp_path / "a.conllu.gz", ["upos", "xpos"])
    assert (first_sentence.words, second_sentence.words) == (["I", "ca", "n't"], ["#"])
    assert first_sentence.tags == {"upos": ["PRON", "AUX", "PART"], "xpos": ["PRP", "MD", ""]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLE_TREEBANK.replace("\tPRP", "").encode(), "line 2: CoNLL-U has 10 columns"),
        (SAMPLE_TREEBANK.replace("\n\n", "\n").encode(), "a blank line between sentences"),
        (SAMPLE_TREEBANK.replace("1\tI", "x\tI").encode(), "from line 2"),
        (SAMPLE_TREEBANK.encode("utf-16"), "not text in UTF-8"),
        (b"# nothing\n", "no sentences"),
        (b"a" * (file_access.MAX_LINE_LENGTH + 1), "longer than the limit"),
    ],
    ids=range(6),
)
def test_load_rejects_malformed_treebank(content, message, tmp_path):
    (tmp_path / "a.conllu").write_bytes(content)
    with pytest.raises(kr.KerasregError, match=message):
        kr.data.load(tmp_path / "a.conllu")


def test_load_fits_vocabulary_on_training_and_unlabeled_text(tmp_path):
    for name, word in (("train", "seen"), ("dev", "validated"), ("test", "tested")):
        (tmp_path / f"x-ud-{name}.conllu").write_text((SAMPLE_TREEBANK.replace("\tI\tI", f"\t{word}\tI") + "\n") * 2)
    (tmp_path / "more.txt").write_text("extra extra once")
    assert set(kr.data.load(tmp_path).preprocessing.entries[0]) == {"seen", "ca", "n't", "#"}
    words = kr.data.load(tmp_path, unlabeled=tmp_path / "more.txt").preprocessing.entries[0]
    assert set(words) == {"seen", "ca", "n't", "#", "extra"}


def test_load_subsamples_labels_by_sentence_for_each_task(tmp_path):
    data = kr.data.load(write_treebank(tmp_path / "a.conllu", 125), ["upos", "xpos"], labeled={"upos": 0.1})
    has_tag = data.train[1]["upos"].reshape(90, 4) >= 0
    assert (has_tag.all(axis=1).sum(), has_tag.any(axis=1).sum()) == (9, 9)
    assert (data.train[1]["xpos"] >= 0).all()


@pytest.mark.slow
def test_commands_pretrain_predict_and_evaluate_two_tag_sets(tmp_path, capsys):
    source, run_directory = write_treebank(tmp_path / "a.conllu", 100), tmp_path / "run"
    (tmp_path / "new.txt").write_text("the baing will ccing\n=cmd")
    options = ["--target", "upos", "--target", "xpos", "--set", "pretraining.epochs=1", "--set", "training.epochs=8"]
    options += ["--unlabeled", tmp_path / "new.txt", "--out", run_directory]
    assert run_command("train", "--data", source, *options) == 0
    assert [row["phase"] for row in read_history(run_directory)[:2]] == ["pretraining", "fit"]
    capsys.readouterr()
    assert run_command("predict", run_directory, tmp_path / "new.txt") == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    expected_tags = [("DET", "D"), ("NOUN", "N"), ("AUX", "A"), ("VERB", "V")]
    assert [(row["upos_prediction"], row["xpos_prediction"]) for row in rows[:4]] == expected_tags
    assert [row["sentence"] for row in rows] == list("111122")
    for arguments in ([], ["--data", write_treebank(tmp_path / "b.conllu", 5)]):
        assert run_command("evaluate", run_directory, *arguments) == 0
        assert json.loads(capsys.readouterr().out)["xpos_accuracy"] == 1


@pytest.mark.parametrize(
    "override", ["early_stopping.then=retrain", "techniques=[{type='L2', strength=1.0, toward='start'}]"]
)
@pytest.mark.slow
def test_every_supervised_phase_starts_from_the_pretrained_embeddings(tmp_path, monkeypatch, override):
    rankers, build_ranker = [], builders.build_ranker
    monkeypatch.setattr(builders, "build_ranker", lambda *args: rankers.append(build_ranker(*args)) or rankers[-1])
    (tmp_path / "recipe.toml").write_text(
        "[model]\nfactory = 'window_tagger'\nhidden = [4]\n[pretraining]\nhidden = 4\nbatch_size = 32\n"
        "[training]\nepochs = 1\nlearning_rate = 1e-12\n"
    )
    options = ["--data", write_treebank(tmp_path / "a.conllu", 30), "--set", override, "--out", tmp_path / "run"]
    assert run_command("train", tmp_path / "recipe.toml", *options) == 0
    assert_same_weights(kr.load_pretrained(tmp_path / "run").get_layer("words"), rankers[0].network.get_layer("words"))
    assert float(read_history(tmp_path / "run")[-1].get("l2", 0)) < 1e-9


@pytest.mark.slow
def test_overwrite_keeps_the_earlier_model_if_training_cannot_start_after_pretraining(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "model.keras").write_text("earlier")
    options = ["--set", "pretraining.epochs=2", "--set", "early_stopping.monitor=val_los", "--overwrite"]
    source = write_treebank(tmp_path / "a.conllu", 30)
    assert "val_los" in run_command("train", "--data", source, *options, "--out", tmp_path / "run")
    assert {path.name: path.read_text() for path in (tmp_path / "run").iterdir()} == {"model.keras": "earlier"}
