"""The base class of techniques that act on layer outputs or model inputs."""

from collections.abc import Sequence

import keras

from kerasreg._backend import Tensor
from kerasreg.core.technique import Technique
from kerasreg.graph import selection
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.topology import Node, get_unique_layers
from kerasreg.graph.traversal import LayerRef, list_layers


def require_continuous_inputs(technique: Technique, inputs: list[Tensor], names: Sequence[str] = ()) -> list[int]:
    """Return the indices of the inputs in `names`, or else of all continuous inputs. The result is not empty."""
    input_names = technique.model_info.input_names
    continuous_indices = technique.model_info.find_continuous_inputs(inputs)
    named_indices = [index for index, name in enumerate(input_names) if name in names]
    if not continuous_indices or not set(named_indices) <= set(continuous_indices):
        raise technique.make_error(
            "requires continuous inputs, not ids, strings or integers. Declare the inputs as floats or, for ids, "
            f"select the Embedding layer. Received: inputs {list(names) or input_names}"
        )
    return named_indices or continuous_indices


def require_channels_last(technique: Technique) -> None:
    for layer_ref in technique.model_info.layer_refs:
        if getattr(layer_ref.layer, "data_format", None) == "channels_first":
            raise technique.make_error(
                f"requires data_format='channels_last'. Received: 'channels_first' in the layer {layer_ref.path!r}"
            )


class ActivationTechnique(Technique):
    """A technique that selects hidden activations by default, and never the model's outputs.

    `where="input"` selects all inputs, and the exact name of an input selects that input.
    """

    # The equivalent layer or argument that an error message suggests for a subclassed model.
    keras_equivalent = ""
    accepts_inputs = True

    def bind(self, model_info: ModelInfo) -> None:
        candidates = [layer_ref for layer_ref in model_info.selectable_layers if not layer_ref.is_internal]
        self.select_layers(candidates, "layers", self._get_default_activations)
        if self.reserved_selectors and model_info.graph:
            self.get_selected_inputs(keras.tree.flatten(model_info.input_specs))

    def is_default_target(self, node: Node) -> bool:
        """Return whether the hidden activation `node` is selected by default."""
        return True

    @property
    def reserved_selectors(self) -> list[str]:
        keywords = [selection.ALL_INPUTS, *self.model_info.input_names] if self.accepts_inputs else []
        return [selector for selector in self.selectors if isinstance(selector, str) and selector in keywords]

    def get_selected_inputs(self, inputs: list[Tensor]) -> list[int]:
        if not (selectors := self.reserved_selectors):
            return []
        return require_continuous_inputs(self, inputs, () if selection.ALL_INPUTS in selectors else selectors)

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        selectors = [selector for selector in self.selectors if selector not in self.reserved_selectors]
        matches = selection.select_layers(selectors, candidates, type(self).__name__, description)
        named_refs = [ref for ref in matches if any(selection.is_exact_match(selector, ref) for selector in selectors)]
        output_ids, logit_ids = self._find_output_layer_ids()
        hidden_refs = [ref for ref in matches if id(ref.layer) not in output_ids]
        for ref in matches:
            if ref not in hidden_refs and (ref in named_refs or not hidden_refs):
                raise self.make_error(f"never acts on the model's outputs. Received: the output layer {ref.path!r}")
        # A glob or a class also skips logits that are only reshaped or activated before the output.
        return [ref for ref in hidden_refs if id(ref.layer) not in logit_ids or ref in named_refs] or hidden_refs

    def validate(self, others: Sequence[Technique]) -> None:
        if not self.layer_refs and not self.reserved_selectors:
            raise self.make_error(
                "would do nothing: the model has no eligible hidden activation that feeds a trainable layer. "
                "Name layers with where=" + (", or pass where='input'." if self.accepts_inputs else ".")
            )

    def get_target_names(self) -> list[str]:
        return self.reserved_selectors + super().get_target_names()

    def _get_default_activations(self) -> Sequence[LayerRef]:
        suggestion = f"Select its layers with where=, or add {self.keras_equivalent} to its definition."
        graph = self.model_info.require_graph(type(self).__name__, suggestion)
        output_ids, _ = self._find_output_layer_ids()
        hidden_layers = get_unique_layers(graph.find_hidden_activations(self.is_default_target))
        return self.model_info.get_layer_refs(layer for layer in hidden_layers if id(layer) not in output_ids)

    def _find_output_layer_ids(self) -> tuple[set[int], set[int]]:
        """Return the ids of the layers that produce model outputs, and of all layers from the last kernels on."""
        last_kernel_ids = set(map(id, self.model_info.output_layers))
        if self.model_info.graph is None:
            return last_kernel_ids, set()
        nodes = self.model_info.graph.nodes
        output_ids = {id(node.layer) for node in nodes if node.is_output}
        submodels = [ref.layer for ref in self.model_info.selectable_layers if isinstance(ref.layer, keras.Model)]
        output_ids |= {id(model) for model in submodels if any(id(layer) in output_ids for layer in list_layers(model))}
        logit_ids = {id(node.layer) for node in nodes if node.reaches_output and node.follows_kernel}
        return output_ids, last_kernel_ids | logit_ids
