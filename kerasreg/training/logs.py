"""The logged losses, metrics and penalties."""

import contextlib
from collections.abc import Iterable, Iterator

import keras

from kerasreg import _keras_compat as compat
from kerasreg._backend import Tensor
from kerasreg._backend.protocol import Logs
from kerasreg.core.forward import ForwardPass
from kerasreg.training.masked_metrics import update_metric

# The log keys of the network's weight regularizers, and of its `add_loss` and activity terms.
NETWORK_REGULARIZERS, NETWORK_LOSSES = "network_regularizers", "network_losses"


class PenaltyLogs:
    """A running mean for each penalty. Training and testing each log only the penalties that their step computes.

    It is not a layer, so Keras does not save the means, and saved files do not depend on what is logged.
    """

    def __init__(self, technique_names: Iterable[str]) -> None:
        names = [*technique_names, NETWORK_REGULARIZERS, NETWORK_LOSSES]
        self.means = {name: keras.metrics.Mean(name=name, dtype="float32") for name in names}
        self._active_names: dict[str, set[str]] = {"train": set(), "test": set()}
        self._phase = "train"

    @contextlib.contextmanager
    def enter_test_phase(self) -> Iterator[None]:
        previous_phase, self._phase = self._phase, "test"
        try:
            yield
        finally:
            self._phase = previous_phase

    def update(self, penalties: Logs, batch_size: Tensor) -> None:
        self._active_names[self._phase] = set(penalties)
        for name, value in penalties.items():
            self.means[name].update_state(value, sample_weight=batch_size)

    def remove_inactive(self, logs: Logs) -> Logs:
        inactive_names = self.means.keys() - self._active_names[self._phase]
        return {name: value for name, value in logs.items() if name not in inactive_names}


def update_loss_trackers(model: keras.Model, forward_pass: ForwardPass) -> Tensor:
    """Log each head's mean loss over its targets, independently of the batching, and return the data loss."""
    batch = forward_pass.batch
    head_losses = batch.compute_head_losses(forward_pass.outputs, for_logs=True)
    total_loss = batch.sum_head_losses(head_losses)
    total_tracker, head_trackers = compat.get_loss_trackers(model)
    total_weight = head_losses[0][1] if len(head_losses) == 1 else batch.mean_size
    total_tracker.update_state(total_loss, sample_weight=total_weight)
    for tracker, (loss, target_count) in zip(head_trackers, head_losses, strict=False):
        tracker.update_state(loss, sample_weight=target_count)
    return batch.compute_data_loss(forward_pass.outputs) if any(head.is_summed for head in batch.heads) else total_loss


def compute_total_loss(model: keras.Model) -> Logs:
    """Return `loss` as the weighted sum of the heads' logged means. Empty for a model with one loss."""
    if not (trackers := compat.get_loss_trackers(model)[1]):
        return {}
    weights = [1.0 if weight is None else weight for _, _, weight in compat.get_compiled_losses(model, None, None)]
    return {"loss": sum(weight * tracker.result() for weight, tracker in zip(weights, trackers, strict=True))}


def update_metrics(model: keras.Model, forward_pass: ForwardPass) -> None:
    batch, predictions = forward_pass.batch, keras.tree.flatten(forward_pass.outputs)
    sparse_indices = {head.index for head in batch.heads if head.kind == "sparse"}
    targets = keras.tree.pack_sequence_as(forward_pass.outputs, batch.targets)
    for index, metric, is_weighted in compat.iterate_compiled_metrics(model, targets, forward_pass.outputs):
        sample_weight = batch.sample_weights[index] if is_weighted else None
        update_metric(metric, batch.targets[index], predictions[index], sample_weight, index in sparse_indices)
