"""The result of `kr.diagnose`."""

import html
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerasreg.diagnosis.verdict import Finding
from kerasreg.diagnosis.weights import KernelSummary
from kerasreg_base import files


@dataclass(frozen=True)
class Mistake:
    """A validation example with one of the highest losses. `row` is its index in the validation data."""

    row: int
    target: str
    prediction: str
    probability: float | None
    image: np.ndarray | None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `kr.diagnose`. It prints as text, and renders as an HTML report in a notebook.

    Attributes:
        name: The name of the network.
        verdict: `"overfitting"`, `"underfitting"` or `"neither"`: the first in that order that any output has.
        evidence: Sentences that support the verdict.
        suggestions: Changes to try.
        traps: Messages about settings of the model that are ineffective or inconsistent.
        findings: The `verdict` and `scores` of each output, by name, or under `""` for a single output.
        mistakes: The validation examples with the highest losses, with the same keys.
        kernels: Summary statistics of each kernel.
        filters: The first layer's filters of shape `(count, height, width, channels)`, if the inputs are images.
        history: The logged values by epoch.
        best_epoch: The epoch that the learning curves mark, counted from 1.
    """

    name: str
    verdict: str
    evidence: list[str]
    suggestions: list[str]
    traps: list[str]
    findings: dict[str, Finding]
    mistakes: dict[str, list[Mistake]]
    kernels: list[KernelSummary]
    filters: np.ndarray | None
    history: dict[str, list[float]]
    best_epoch: int | None

    def to_html(
        self,
        title: str | None = None,
        card: Mapping[str, object] | None = None,
        placements: Mapping[str, Sequence[str]] | None = None,
        later_epochs: int = 0,
    ) -> str:
        """Render the report.

        Args:
            title: The title of the page. Defaults to `name`.
            card: The model card of a training run, whose metrics the report then includes.
            placements: The result of `Regularized.placements`, which the report then includes.
            later_epochs: The number of epochs that the model trained on the validation data after this diagnosis.

        Returns:
            A self-contained HTML page without scripts.
        """
        # Imported lazily, since importing matplotlib takes a second.
        from kerasreg.diagnosis.page import render_page

        return render_page(self, placements or {}, title=title or self.name, card=card, later_epochs=later_epochs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as a self-contained HTML file.

        Args:
            path: The file to write.
        """
        files.write_file(Path(path), self.to_html())

    def _repr_html_(self) -> str:
        # The iframe isolates the page's CSS from the notebook.
        return (
            f'<iframe srcdoc="{html.escape(self.to_html())}" sandbox style="width:100%;height:45rem;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict}"]
        for heading, items in (("Evidence", self.evidence), ("Try", self.suggestions), ("Traps", self.traps)):
            if items:
                lines.append(f"{heading}:")
                lines += [textwrap.fill(item, 100, initial_indent="  - ", subsequent_indent="    ") for item in items]
        return "\n".join(lines)
