import optuna

import kerasreg as kr
from kerasreg.tuning.space import SearchSpace


def test_search_space_samples_repeated_techniques_separately():
    entries = [{"type": kr.L2, "where": name, "strength": {"choices": [1, 2]}, "optional": False} for name in "ab"]
    candidate = SearchSpace(entries).suggest_candidate(optuna.trial.FixedTrial({"L2.strength": 0, "L21.strength": 1}))
    assert candidate.entries == [
        {"type": "L2", "where": "a", "strength": 1},
        {"type": "L2", "where": "b", "strength": 2},
    ]
