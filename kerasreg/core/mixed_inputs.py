"""The reserved keys under which a batch of `kr.data.mix` passes unlabeled data through Keras, as inputs."""

from typing import Any

# Except for the first, each key is an argument of `mix`. `Batch.groups` documents the values.
LABELED, UNLABELED, NEIGHBORS, CLIPS = "kerasreg_labeled", "unlabeled", "neighbors", "clips"


def split_mixed_inputs(inputs: Any) -> tuple[Any, dict[str, Any]]:
    """Return the labeled inputs, and the other groups by name."""
    if isinstance(inputs, dict) and LABELED in inputs:
        return inputs[LABELED], {name: group for name, group in inputs.items() if name != LABELED}
    return inputs, {}
