"""Resume states that earlier commits wrote, which every later version must resume."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from fixtures import resume_programs as programs

import kerasreg as kr
from kerasreg.callbacks import snapshots

FIXTURES = Path(programs.__file__).parent


def copy_fixture(format_version, name, directory):
    return shutil.copytree(FIXTURES / f"format{format_version}" / "resume" / name, directory / name)


def assert_resumes_to_expected_result(name, state_directory, first_epoch, *callbacks):
    expected, epochs = json.loads((state_directory / "expected.json").read_text()), []
    recorder = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    result = programs.run_program(name, state_directory, recorder, *callbacks)
    assert epochs == list(range(first_epoch, programs.EPOCH_COUNT))
    assert result["history"] == {key: pytest.approx(values, rel=1e-4) for key, values in expected["history"].items()}
    for weight, expected_weight in zip(result["weights"], expected["weights"], strict=True):
        np.testing.assert_allclose(weight, expected_weight, atol=1e-5)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_state_resumes_to_the_uninterrupted_result(tmp_path, name, format_version):
    state_directory = copy_fixture(format_version, name, tmp_path)
    assert snapshots.load_snapshot(state_directory / "state.npz")["format"] == format_version
    assert_resumes_to_expected_result(name, state_directory, programs.INTERRUPTED_EPOCH)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_format1_state_resumes_after_a_second_interruption(tmp_path, name):
    state_directory = copy_fixture(1, name, tmp_path)
    programs.run_until_epoch(name, state_directory, programs.INTERRUPTED_EPOCH + 1)
    assert snapshots.load_snapshot(state_directory / "state.npz")["format"] == 2
    assert_resumes_to_expected_result(name, state_directory, programs.INTERRUPTED_EPOCH + 1)


class StatefulCallback(keras.callbacks.Callback):
    def state_dict(self):
        return {"value": 1}

    def load_state_dict(self, state):
        assert state == {"value": 1}


def test_format1_state_resumes_with_a_callback_that_format1_did_not_store(tmp_path):
    state_directory = copy_fixture(1, "custom_callback", tmp_path)
    assert_resumes_to_expected_result(
        "custom_callback", state_directory, programs.INTERRUPTED_EPOCH, StatefulCallback()
    )


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_format1_state_rejects_changed_inputs(tmp_path, monkeypatch, name):
    monkeypatch.setattr(programs, "X", programs.X * 0.9)
    with pytest.raises(kr.KerasregError, match=r"differs in its .*inputs"):
        programs.run_program(name, copy_fixture(1, name, tmp_path))


def test_migrated_state_has_the_current_fingerprint(tmp_path):
    state_directory = copy_fixture(1, "custom_callback", tmp_path)
    # Format 1 did not compare schedulers.
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1)
    programs.run_program("custom_callback", state_directory, scheduler)
    with pytest.raises(kr.KerasregError, match="differs in its LearningRateScheduler"):
        programs.run_program("custom_callback", state_directory)


@pytest.mark.parametrize("change", ["Missing", "Unknown"])
@pytest.mark.parametrize(
    ("format_version", "name", "key_path"),
    [
        (1, "validation_split", ("callbacks", 2, "_mark")),
        (1, "custom_callback", ("callbacks", 2, "phase")),
        (2, "custom_callback", ("stopped",)),
        (2, "custom_callback", ("model", "seeds")),
        (2, "custom_callback", ("callbacks", 0, "attributes", "phase")),
        (2, "validation_split", ("callbacks", 0, "state_dict")),
        (2, "validation_split", ("callbacks", 0, "state_dict", "reference_error")),
        (2, "mix", ("callbacks", 0, "state_dict", "has_started")),
        (2, "retrain", ("callbacks", 0, "state_dict", "remaining_steps")),
    ],
)
def test_missing_or_unknown_key_raises(tmp_path, format_version, name, key_path, change):
    path = copy_fixture(format_version, name, tmp_path) / "state.npz"
    state = parent = snapshots.load_snapshot(path)
    for key in key_path[:-1]:
        parent = parent[key]
    if change == "Missing":
        del parent[key_path[-1]]
    else:
        parent["extra"] = 0
    snapshots.save_snapshot(path, state)
    with pytest.raises(kr.KerasregError, match=rf"{change}: \['\w+'\]"):
        programs.run_program(name, path.parent)
