"""A ranking loss that trains word embeddings on unlabeled text."""

from collections.abc import Sequence

import keras
from keras import ops

from kerasreg import losses
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch, compute_weighted_mean
from kerasreg.core.forward import ForwardPass
from kerasreg.core.mixed_inputs import UNLABELED
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.graph.traversal import LayerRef
from kerasreg.layers.word_scores import WordScores
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter


@keras.saving.register_keras_serializable("kerasreg")
class WordRanking(Technique):
    """A ranking loss on windows of unlabeled text (Collobert and Weston, 2008).

    The loss is `max(0, 1 - score(window) + score(corrupted window))`, where the corrupted window has a different
    center word. The scoring model shares the network's embeddings, and its other layers are not part of the
    network. Train on `kr.data.mix(x, y, unlabeled=windows)`.

    Args:
        strength: The weight of the penalty: a number or a schedule.
        layer: The layer that outputs the embedded windows, with shape `(batch, words, width)`. Defaults to
            the layer named `"window"`, or else the only `Embedding`.
        hidden: The width of the scoring model's hidden layer.
        replacements: The number of replacement center words for each window, taken from its batch.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is out of range, `layer` does not select exactly one layer, the window
            length is even or less than 3, or the training data have no unlabeled windows.

    Example:
        >>> network = kr.models.window_tagger((5, 3), 4, (50, 10, 5), hidden=(8,))
        >>> kr.regularize(network, [kr.WordRanking(hidden=8)]).placements()
        {'word_ranking': ['window']}
    """

    strength = Hyperparameter()
    selector_argument = "layer"

    def __init__(
        self,
        strength: FloatOrSchedule = 1.0,
        layer: Where = None,
        hidden: int = 256,
        replacements: int = 64,
        name: str | None = None,
    ) -> None:
        super().__init__(layer, name)
        self.strength, self.hidden, self.replacements = strength, hidden, replacements
        self.scores = WordScores(hidden, replacements, dtype="float32", name="scores")

    @property
    def layer(self) -> Where:
        return self.where

    def bind(self, model_info: ModelInfo) -> None:
        refs = self.select_layers(model_info.selectable_layers, "layers", self._get_default_layers)
        if len(refs) != 1:
            paths = [ref.path for ref in refs]
            raise self.make_error(f"requires `layer` to select one layer of embedded windows. Received: {paths}")
        self.scores.build(model_info.compute_layer_output_shape(refs[0].layer))

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        self.require_group(batch, UNLABELED, "unlabeled=...")

    def get_required_groups(self) -> set[str]:
        return {UNLABELED}

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if forward_pass.step.training:
            forward_pass.record_outputs(self.layer_refs[0].layer)

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        if not forward_pass.step.training:
            return None
        unlabeled_pass = forward_pass.run_auxiliary_forward(forward_pass.batch.groups[UNLABELED])
        windows, _ = unlabeled_pass.get_activations(self.layer_refs[0].layer)[0]
        scores = self.scores(windows)
        window_losses = losses.Ranking().call(ops.zeros_like(scores[:, 0]), scores)
        return self.get_hyperparameter("strength", forward_pass.step.count) * compute_weighted_mean(window_losses)

    def _get_default_layers(self) -> Sequence[LayerRef]:
        refs = self.model_info.selectable_layers
        window_refs = [ref for ref in refs if ref.layer.name == "window"]
        return window_refs or [ref for ref in refs if isinstance(ref.layer, keras.layers.Embedding)]
