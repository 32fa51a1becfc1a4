"""The default search space for a model and its data."""

import keras

from kerasreg.core.batch import Batch
from kerasreg.core.update import unwrap_optimizer
from kerasreg.training.regularized import Regularized
from kerasreg.tuning.space import Entry, SearchSpace, build_techniques
from kerasreg_base.errors import KerasregError


def create_default_space(model: Regularized, batch: Batch) -> list[Entry]:
    """Return the default entries that the network, the optimizer and the data support."""
    entries: list[Entry]
    if any(x is not None and len(x.shape) == 4 for x in batch.inputs):
        upper_bounds = {"translate": 0.16, "rotate": 20, "scale": 0.2, "erase": 0.4}
        ranges = {name: _create_range(0, high) for name, high in upper_bounds.items()}
        hidden_layers = model.runner.model_info.find_hidden_kernel_layers()
        dense_mask = [isinstance(layer, keras.layers.Dense) for layer in hidden_layers]
        # Dropout is more expensive and less effective after convolutions than after dense layers.
        dropout_options = {"where": "class:Dense"} if any(dense_mask) and not all(dense_mask) else {}
        entries = [
            {"type": "Augment", **ranges, "flip": {"choices": [False, "horizontal"]}},
            {"type": "Dropout", "rate": _create_range(0.02, 0.5), **dropout_options},
            {"type": "WeightDecay", "strength": _create_range(0.003, 1, log=True)},
        ]
    else:
        entries = [
            {"type": "Noise", "stddev": _create_range(0.05, 1.2, log=True), "where": "input"},
            {"type": "Dropout", "rate": _create_range(0.02, 0.6)},
            {"type": "WeightDecay", "strength": _create_range(0.01, 5, log=True)},
            {"type": "L1", "strength": _create_range(1e-5, 1e-2, log=True)},
            {"type": "Mixup", "alpha": _create_range(0.05, 1, log=True)},
        ]
    # A decaying learning rate already averages out the noise of the last steps.
    if isinstance(unwrap_optimizer(model.optimizer).get_config().get("learning_rate"), float):
        entries.append({"type": "WeightAveraging", "refresh_batches": 10})
    if any(head.kind != "other" for head in batch.heads):
        entries.append({"type": "LabelSmoothing", "strength": _create_range(0.02, 0.2)})
    return [entry for entry in entries if _is_supported(entry, model, batch)]


def _create_range(low: float, high: float, log: bool = False) -> Entry:
    return {"low": low, "high": high, "log": log}


def _is_supported(entry: Entry, model: Regularized, batch: Batch) -> bool:
    space = SearchSpace([entry])
    entries = space.create_candidate(space.create_parameters(0.5)).entries
    try:
        trial_model = Regularized(model.network, build_techniques(entries))
        trial_model.bind(model.runner.model_info.input_specs)
        trial_model.techniques[0].validate_training(unwrap_optimizer(model.optimizer), batch)
    except KerasregError:
        return False
    return True
