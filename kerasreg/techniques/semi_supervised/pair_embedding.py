"""Contrastive losses on the embeddings of similar and dissimilar pairs of examples."""

from collections.abc import Sequence

import keras
from keras import ops

from kerasreg import losses
from kerasreg._backend import Tensor
from kerasreg.core.batch import Batch, compute_weighted_mean
from kerasreg.core.forward import ForwardPass
from kerasreg.core.mixed_inputs import CLIPS, NEIGHBORS
from kerasreg.core.technique import Technique
from kerasreg.graph import selection
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.graph.traversal import LayerRef
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice, check_count

_OUTPUT_SELECTOR, _DEFAULT_LAYER_NAME = "output", "embedding"


class PairEmbedding(Technique):
    """The mean loss of a batch's similar pairs plus that of its dissimilar pairs, summed over the selected layers.

    Attributes:
        group: The group of a batch from `kr.data.mix` that contains the pairs.
        example_argument: Arguments of `kr.data.mix` that create the group, for error messages.
        hidden_defaults: The default `(strength, margin)` if only hidden layers are selected.
        output_defaults: The default `(strength, margin)` if `layer` includes `"output"`.
    """

    strength = Hyperparameter()
    margin = Hyperparameter()
    selector_argument = "layer"
    group = example_argument = ""
    hidden_defaults = output_defaults = (1.0, 1.0)

    def __init__(
        self,
        strength: FloatOrSchedule | None = None,
        layer: Where = None,
        margin: FloatOrSchedule | None = None,
        norm: str = "l1",
        squared: bool = False,
        head: int | None = None,
        negatives: int = 32,
        name: str | None = None,
    ) -> None:
        super().__init__(layer, name)
        default_strength, default_margin = self.output_defaults if self.reserved_selectors else self.hidden_defaults
        self.strength = default_strength if strength is None else strength
        self.margin = default_margin if margin is None else margin
        self.norm, self.squared = check_choice("`norm`", norm, losses.NORMS), squared
        self.head = None if head is None else check_count("`head`", head)
        self.negatives = check_count("`negatives`", negatives)

    @property
    def layer(self) -> Where:
        return self.where

    @property
    def reserved_selectors(self) -> list[str]:
        return [_OUTPUT_SELECTOR] if _OUTPUT_SELECTOR in self.selectors else []

    def bind(self, model_info: ModelInfo) -> None:
        candidates = [ref for ref in model_info.selectable_layers if not ref.is_internal]
        self.select_layers(candidates, "layers", self._get_default_layers)
        self.projections: list[keras.Layer] = []
        if not self.head:
            return
        if self._uses_outputs:
            raise self.make_error(f"requires `layer` to select only hidden layers for `head`. Received: {self.layer!r}")
        for index, ref in enumerate(self.layer_refs):
            self.projections.append(keras.layers.Dense(self.head, dtype="float32", name=f"head{index}"))
            self.projections[index].build((None, model_info.compute_layer_output_shape(ref.layer)[-1]))

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        selectors = [selector for selector in self.selectors if selector != _OUTPUT_SELECTOR]
        return selection.select_layers(selectors, candidates, type(self).__name__, description, self.selector_argument)

    def validate_training(self, optimizer: keras.Optimizer, batch: Batch) -> None:
        self.require_group(batch, self.group, self.example_argument)

    def get_required_groups(self) -> set[str]:
        return {self.group}

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if forward_pass.step.training:
            for ref in self.layer_refs:
                forward_pass.record_outputs(ref.layer)

    def compute_batch_penalty(self, forward_pass: ForwardPass) -> Tensor | None:
        if not forward_pass.step.training:
            return None
        first_inputs, second_inputs, pair_ids = forward_pass.batch.groups[self.group]
        pair_pass = forward_pass.run_auxiliary_forward(first_inputs, second_inputs)
        # A negative pair joins the first and second examples of two pairs that have no ID in common.
        is_negative = ops.all(pair_ids[:, None, :, None] != pair_ids[None, : self.negatives, None, :], axis=(2, 3))
        margin, loss = self.get_hyperparameter("margin", forward_pass.step.count), 0.0
        for embeddings, per_unit in self._compute_embeddings(pair_pass, forward_pass.batch):
            anchors, positives = ops.split(ops.reshape(embeddings, (ops.shape(embeddings)[0], -1)), 2)
            distances = losses.compute_distance(anchors, positives, self.norm, per_unit)
            loss += compute_weighted_mean(losses.compute_pair_loss(distances, 1.0, margin, self.squared))
            negatives = positives[None, : self.negatives]
            distances = losses.compute_distance(anchors[:, None], negatives, self.norm, per_unit)
            loss += compute_weighted_mean(losses.compute_pair_loss(distances, 0.0, margin, self.squared), is_negative)
        return self.get_hyperparameter("strength", forward_pass.step.count) * loss

    def get_target_names(self) -> list[str]:
        return super().get_target_names() + ([_OUTPUT_SELECTOR] if self._uses_outputs else [])

    @property
    def _uses_outputs(self) -> bool:
        return _OUTPUT_SELECTOR in self.selectors or not self.layer_refs

    def _get_default_layers(self) -> Sequence[LayerRef]:
        """Return the layer named "embedding" unless it is an `Embedding`, or else the last hidden activation."""
        for ref in self.model_info.selectable_layers:
            if ref.layer.name == _DEFAULT_LAYER_NAME and not isinstance(ref.layer, keras.layers.Embedding):
                return [ref]
        graph = self.model_info.require_graph(type(self).__name__, "Pass a layer name or 'output' as `layer`.")
        hidden_nodes = graph.find_hidden_activations(lambda node: node.follows_trainable_kernel)
        return self.model_info.get_layer_refs(node.layer for node in hidden_nodes[-1:])

    def _compute_embeddings(self, pair_pass: ForwardPass, batch: Batch) -> list[tuple[Tensor, bool]]:
        """Return float32 embeddings, each with whether distances are averaged over its units."""
        embeddings = []
        for index, ref in enumerate(self.layer_refs):
            for output, mask in pair_pass.get_activations(ref.layer):
                x, position_axes = ops.cast(output, "float32"), list(range(1, len(output.shape) - 1))
                if position_axes and mask is not None:
                    x = x * ops.expand_dims(ops.cast(mask, "float32"), -1)
                if self.head:
                    x = self.projections[index](ops.mean(x, axis=position_axes) if position_axes else x)
                embeddings.append((x, True))
        if self._uses_outputs:
            outputs = keras.tree.flatten(pair_pass.outputs)
            for head in batch.heads:
                if (log_probabilities := head.compute_log_probabilities(outputs[head.index])) is None:
                    embeddings.append((ops.cast(outputs[head.index], "float32"), True))
                else:
                    # Probabilities sum to one for any number of classes, so their distances are not averaged.
                    embeddings.append((ops.exp(log_probabilities), False))
        return embeddings


@keras.saving.register_keras_serializable("kerasreg")
class NeighborEmbedding(PairEmbedding):
    """Semi-supervised embedding of a neighbor graph (Weston, Ratle and Collobert, 2008).

    With `d` the distance between two embeddings, the loss is `d` for neighbors and `max(0, margin - d)` for
    other pairs. Train on `kr.data.mix(x, y, unlabeled=..., neighbors=10)`.

    Args:
        strength: The weight of the penalty: a number or a schedule. Defaults to 10, or to 1 if `layer`
            includes `"output"`.
        layer: The layers that compute the embeddings, as for `where`. `"output"` selects the model's outputs,
            as probabilities for classification. Defaults to the last hidden layer.
        margin: The target distance of dissimilar pairs: a number or a schedule. Defaults to 0.5, or to 1 if
            `layer` includes `"output"`.
        norm: `"l1"`, `"l2"` or `"cosine"`. On hidden layers, L1 and L2 distances are averaged over the units.
        squared: Whether to square each pair's loss.
        head: The width of an auxiliary linear projection of `layer`, on which distances are then computed.
            The projection is not part of the network.
        negatives: The number of dissimilar pairs for each similar pair.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, `layer` matches no layer, `head` is combined with the
            outputs, or the training data have no neighbors.

    Example:
        >>> technique = kr.NeighborEmbedding(layer="dense1", head=4)
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [technique]).placements()
        {'neighbor_embedding': ['dense1']}
    """

    group, example_argument = NEIGHBORS, "unlabeled=..., neighbors=10"
    hidden_defaults, output_defaults = (10.0, 0.5), (1.0, 1.0)


@keras.saving.register_keras_serializable("kerasreg")
class TemporalCoherence(PairEmbedding):
    """Temporal coherence of video frames (Mobahi, Collobert and Weston, 2009).

    With `d` the distance between two embeddings, the loss is `d` for consecutive frames and
    `max(0, margin - d)` for other pairs. Train on `kr.data.mix(x, y, clips=...)`.

    Args:
        strength: The weight of the penalty: a number or a schedule. Defaults to 20, or to 2 if `layer`
            includes `"output"`.
        layer: The layers that compute the embeddings, as for `where`. `"output"` selects the model's outputs,
            as probabilities for classification. Defaults to the last hidden layer.
        margin: The target distance of dissimilar pairs: a number or a schedule. Defaults to 1.
        norm: `"l1"`, `"l2"` or `"cosine"`. On hidden layers, L1 and L2 distances are averaged over the units.
        squared: Whether to square each pair's loss.
        head: The width of an auxiliary linear projection of `layer`, on which distances are then computed.
            The projection is not part of the network.
        negatives: The number of dissimilar pairs for each similar pair.
        name: The name in the logs.

    Raises:
        KerasregError: If an argument is invalid, `layer` matches no layer, `head` is combined with the
            outputs, or the training data have no clips.

    Example:
        >>> technique = kr.TemporalCoherence(layer="output")
        >>> technique.strength, technique.margin
        (2.0, 1.0)
    """

    group, example_argument = CLIPS, "clips=..."
    hidden_defaults, output_defaults = (20.0, 1.0), (2.0, 1.0)
