import pytest

from kerasreg.diagnosis.suggestions import suggest_changes


@pytest.mark.parametrize("verdict", ["overfitting", "underfitting"])
@pytest.mark.parametrize(("technique_names", "expected_count"), [({"Dropout"}, 1), ({"Dropout", "EarlyStopping"}, 0)])
def test_early_stopping_is_suggested_only_if_it_was_not_used(verdict, technique_names, expected_count):
    suggestions = suggest_changes(verdict, technique_names, False, True, has_loss_risen=True)
    assert sum("EarlyStopping" in suggestion for suggestion in suggestions) == expected_count
