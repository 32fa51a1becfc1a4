"""Validating and completing recipes."""

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasreg as kr
from kerasreg.recipes import builders
from kerasreg_base import catalog, recipe_files

KEYS = st.sampled_from(
    [
        *("format", "seed", "data", "data.source", "data.size", "model", "model.factory", "model.hidden"),
        *("training.epochs", "training.schedule", "early_stopping", "early_stopping.patience", "early_stopping.mode"),
        *("early_stopping.monitor", "techniques", "techniques.0", "techniques.0.type", "techniques.0.rate"),
        *("techniques.0.where", "techniques.0.name", "techniques.0.kind", "techniques.1.layers", "techniques.1.flip"),
        *("techniques.1.fill_value", "techniques.x.y", "other"),
    ]
)
STRINGS = st.sampled_from(["", "L2", "mlp", "cosine", "type", "CosineDecay", "RandomFlip", "dense*", "a/b", "\0"])
VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(-2, 3), st.floats(), STRINGS),
    lambda inner: st.one_of(st.lists(inner, max_size=2), st.dictionaries(STRINGS, inner, max_size=2)),
    max_leaves=3,
)


@settings(max_examples=150)
@given(st.lists(st.tuples(KEYS, VALUES), min_size=1, max_size=2))
def test_resolve_defaults_raises_kerasreg_error_or_is_idempotent(tmp_path_factory, overrides):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text('techniques = [{type = "Dropout"}, {type = "Augment"}]')
    try:
        recipe = builders.resolve_defaults(recipe_files.read_recipe(path, overrides=overrides))
    except kr.KerasregError:
        return
    text = tomli_w.dumps(recipe.to_toml_table())
    path.write_text(text)
    assert tomli_w.dumps(builders.resolve_defaults(recipe_files.read_recipe(path)).to_toml_table()) == text


@pytest.mark.parametrize("name", catalog.list_recipe_files())
def test_bundled_recipe_is_valid(name):
    assert builders.resolve_defaults(recipe_files.read_recipe(recipe_files.find_recipe(name))).description
