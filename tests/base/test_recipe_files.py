import pytest

from kerasreg_base import recipe_files
from kerasreg_base.errors import KerasregError


@pytest.mark.parametrize(
    ("source", "expected"), [("a.conllu.gz", "xpos"), ("treebank", "xpos"), ("a.csv", None), ("mnist", None)]
)
def test_new_source_keeps_the_target_only_for_a_treebank(source, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "treebank").mkdir()
    (tmp_path / "treebank" / "train.conllu").touch()
    assert recipe_files.validate_recipe({"data": {"target": "xpos"}}, "test", source).data.target == expected


@pytest.mark.parametrize("name", ["table.csv", "."])
def test_find_recipe_rejects_a_dataset_without_naming_a_cli_option(name, tmp_path):
    (tmp_path / "table.csv").touch()
    with pytest.raises(KerasregError, match=r"Pass a dataset as `data.source`.$"):
        recipe_files.find_recipe(str(tmp_path / name))
