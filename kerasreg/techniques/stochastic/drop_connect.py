"""DropConnect for the selected layers of a model."""

from collections.abc import Sequence

import keras

from kerasreg import layers
from kerasreg.core.forward import ForwardPass
from kerasreg.core.technique import Technique
from kerasreg.graph.kernels import has_trainable_kernel
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.graph.topology import ACTIVATION_LAYERS
from kerasreg.graph.traversal import LayerRef, list_layers
from kerasreg.layers import drop_connect, moment_matching
from kerasreg.layers.linear_maps import check_not_quantized
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter
from kerasreg_base.validation import check_choice, check_count


@keras.saving.register_keras_serializable("kerasreg")
class DropConnect(Technique):
    """DropConnect: weights are dropped at random, with a separate mask for each example (Wan et al., 2013).

    See `kr.layers.DropConnect` for the masks of each layer type.

    Args:
        rate: The drop probability, in [0, 1): a number or a schedule.
        where: The layers whose weights are dropped. Defaults to every trainable Dense, convolution and
            recurrent layer except the output layers.
        inference: `"mean"` uses the unmodified network. `"sampled"` and `"relu"` average each activation
            over a Gaussian with the moments of its input, by sampling or in closed form.
        samples: The number of samples for `inference="sampled"`.
        name: The name in `summary`.

    Raises:
        KerasregError: If an argument is invalid, no supported layer is selected, or a selected layer is
            quantized, already has DropConnect or does not support `inference`.

    Example:
        >>> kr.regularize(kr.models.mlp((4,), 2, hidden=(8,)), [kr.DropConnect(0.5)]).placements()
        {'drop_connect': ['dense1']}
    """

    rate = Hyperparameter(below=1)
    is_stochastic = True

    def __init__(
        self,
        rate: FloatOrSchedule = 0.5,
        where: Where = None,
        inference: str = "mean",
        samples: int = 100,
        name: str | None = None,
    ) -> None:
        super().__init__(where, name)
        self.rate = rate
        self.inference = check_choice("`inference`", inference, moment_matching.INFERENCE_MODES)
        self.samples = check_count("DropConnect's `samples`", samples)
        self.changes_inference = inference != "mean"

    def bind(self, model_info: ModelInfo) -> None:
        candidates = [ref for ref in model_info.selectable_layers if self._find_supported_layers([ref])]
        self.select_layers(candidates, drop_connect.SUPPORTED_LAYERS, self._get_default_layers)
        if self.changes_inference:
            for ref in self._trainable_refs:
                moment_matching.check_inference_mode(self.inference, ref.layer, self._find_activation_layer(ref.layer))

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        return self._find_supported_layers(super().match_layers(candidates, description))

    def validate(self, others: Sequence[Technique]) -> None:
        if not self._trainable_refs:
            raise self.make_error(
                f"would do nothing: it applies to trainable {drop_connect.SUPPORTED_LAYERS}, and to output layers "
                "only if `where` selects them."
            )
        for ref in self._trainable_refs:
            check_not_quantized(ref.layer)
        wrappers = [ref.layer for ref in self.model_info.layer_refs if isinstance(ref.layer, layers.DropConnect)]
        masked_layers = [wrapper.layer for wrapper in wrappers]
        masked_layers += [ref.layer for other in others if isinstance(other, DropConnect) for ref in other.layer_refs]
        for ref in self.layer_refs:
            if any(ref.layer in list_layers(layer) for layer in masked_layers):
                raise self.make_error(f"is applied to the layer {ref.path!r} twice. Use disjoint `where` selectors.")

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        rate = self.get_hyperparameter("rate", forward_pass.step.count)
        for layer in (ref.layer for ref in self._trainable_refs):
            if forward_pass.step.training:
                forward_pass.replace_call(layer, drop_connect.create_hook(layer, rate, forward_pass.seed))
            elif self.changes_inference:
                activation_layer = self._find_activation_layer(layer)
                for hook in moment_matching.create_hooks(layer, activation_layer, rate, self.inference, self.samples):
                    forward_pass.replace_call(*hook)

    def get_target_names(self) -> list[str]:
        return [ref.path for ref in self._trainable_refs]

    @property
    def _trainable_refs(self) -> list[LayerRef]:
        return [ref for ref in self.layer_refs if has_trainable_kernel(ref.layer)]

    def _get_default_layers(self) -> Sequence[LayerRef]:
        output_ids = set(map(id, self.model_info.output_layers))
        refs = self._find_supported_layers(self.model_info.layer_refs[:1])
        return [ref for ref in refs if id(ref.layer) not in output_ids]

    def _find_supported_layers(self, parents: Sequence[LayerRef]) -> list[LayerRef]:
        """Return the supported layers among `parents` and their sublayers, with a `Bidirectional` as its two RNNs."""
        sublayers = {id(layer): layer for parent in parents for layer in list_layers(parent.layer)}.values()
        refs = self.model_info.get_layer_refs(filter(drop_connect.is_supported_layer, sublayers))
        return [ref for ref in refs if not isinstance(ref.layer, keras.layers.Bidirectional)]

    def _find_activation_layer(self, layer: keras.Layer) -> keras.Layer:
        """Return the unshared activation layer that is the only consumer of a linear `layer`, or else `layer`."""
        graph = self.model_info.graph
        if graph is None or getattr(layer, "activation", None) is not keras.activations.linear:
            return layer
        consumers = [consumer.layer for node in graph.nodes if node.layer is layer for consumer in node.consumers]
        if len(consumers) != 1 or not isinstance(consumers[0], ACTIVATION_LAYERS):
            return layer
        return consumers[0] if sum(node.layer is consumers[0] for node in graph.nodes) == 1 else layer
