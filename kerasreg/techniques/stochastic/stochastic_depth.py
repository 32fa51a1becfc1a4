"""Stochastic depth for the residual branches of a model."""

import functools
from collections.abc import Sequence

import keras

from kerasreg import _keras_compat as compat
from kerasreg.core.forward import ForwardPass
from kerasreg.core.technique import Technique
from kerasreg.graph.model_info import ModelInfo
from kerasreg.graph.selection import Where
from kerasreg.graph.topology import Node, get_unique_layers
from kerasreg.graph.traversal import LayerRef
from kerasreg.layers.stochastic_depth import drop_branch
from kerasreg.utils.hyperparameter import FloatOrSchedule, Hyperparameter

_CUSTOM_LAYER_HINT = "In custom layers, select each branch's last layer with `where`, or use kr.layers.StochasticDepth."


@keras.saving.register_keras_serializable("kerasreg")
class StochasticDepth(Technique):
    """Stochastic depth: each residual branch is dropped at random for each example (Huang et al., 2016).

    Args:
        rate: The drop probability of the last branch, in [0, 1): a number or a schedule.
        where: The residual sums (`Add` layers), or the last layers of the branches. Defaults to every
            residual branch with a trainable kernel.
        by_depth: Whether branch `i` of `n` has the drop probability `rate * i / n`. If false, all have `rate`.
        name: The name in `summary`.

    Raises:
        KerasregError: If `rate` is out of range, or no residual branch is selected.

    Example:
        >>> network = kr.models.resnet((8, 8, 1), 2, filters=(2, 4), depth=1)
        >>> kr.regularize(network, [kr.StochasticDepth(0.2)]).placements()
        {'stochastic_depth': ['norm1b', 'norm2b']}
    """

    rate = Hyperparameter(below=1)
    is_stochastic = True

    def __init__(
        self, rate: FloatOrSchedule = 0.1, where: Where = None, by_depth: bool = True, name: str | None = None
    ) -> None:
        super().__init__(where, name)
        self.rate, self.by_depth = rate, by_depth

    def bind(self, model_info: ModelInfo) -> None:
        graph = model_info.graph
        self._sum_branch_pairs = tuple(graph.find_residual_branches()) if graph else ()
        sum_and_branch_ids = {id(node.layer) for pair in self._sum_branch_pairs for node in pair}
        # The graph omits the sums inside custom layers and subclassed models, so any layer in those is a candidate.
        graph_ids = {id(node.layer) for node in graph.nodes} if graph else set()
        candidates = [
            ref
            for ref in model_info.selectable_layers
            if id(ref.layer) in sum_and_branch_ids
            or not (ref.is_internal or id(ref.layer) in graph_ids or compat.get_functional(ref.layer))
        ]
        description = "residual sums, last layers of branches and sublayers of custom layers"
        self.select_layers(candidates, description, self._get_default_layers)

    def match_layers(self, candidates: Sequence[LayerRef], description: str) -> Sequence[LayerRef]:
        branch_by_sum_id = {id(sum_node.layer): branch.layer for sum_node, branch in self._sum_branch_pairs}
        matched_refs = super().match_layers(candidates, description)
        branch_ids = {id(branch_by_sum_id.get(id(ref.layer), ref.layer)) for ref in matched_refs}
        return [ref for ref in self.model_info.layer_refs if id(ref.layer) in branch_ids]

    def validate(self, others: Sequence[Technique]) -> None:
        if not self.layer_refs:
            raise self.make_error(f"found no trainable residual branch in the model's graph. {_CUSTOM_LAYER_HINT}")

    def configure_forward(self, forward_pass: ForwardPass) -> None:
        if not forward_pass.step.training:
            return
        max_rate = self.get_hyperparameter("rate", forward_pass.step.count)
        for depth, ref in enumerate(self.layer_refs, start=1):
            rate = max_rate * (depth / len(self.layer_refs)) if self.by_depth else max_rate
            forward_pass.transform_output(ref.layer, functools.partial(drop_branch, rate=rate, seed=forward_pass.seed))

    def _get_default_layers(self) -> Sequence[LayerRef]:
        self.model_info.require_graph("StochasticDepth", _CUSTOM_LAYER_HINT)
        branches = (branch for _, branch in self._sum_branch_pairs if _is_last_kernel_trainable(branch))
        return self.model_info.get_layer_refs(get_unique_layers(branches))


def _is_last_kernel_trainable(node: Node) -> bool:
    """Return whether the last kernel at or before `node` is trainable."""
    return node.is_trainable if node.has_kernel else any(map(_is_last_kernel_trainable, node.sources))
