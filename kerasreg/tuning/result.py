"""The result of `kr.tune`."""

import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerasreg.core.technique import Technique
from kerasreg.training.regularized import Regularized
from kerasreg.tuning.space import Entry, build_techniques
from kerasreg_base import files


@dataclass(frozen=True)
class Finalist:
    """A candidate that was retrained with new seeds.

    Attributes:
        entries: Its techniques, as the dicts that a recipe lists.
        scores: The monitored validation score for each seed.
        model: The trained model of the best seed, compiled with the arguments that `build` uses.
    """

    entries: list[Entry]
    scores: list[float]
    model: Regularized

    @property
    def score(self) -> float:
        """The mean of `scores`."""
        return statistics.fmean(self.scores)

    def __repr__(self) -> str:
        return f"{self.score:.4g} with {build_techniques(self.entries) or 'no technique'}"


@dataclass(frozen=True, repr=False)
class TuningResult:
    """The result of `kr.tune`.

    Attributes:
        finalists: The best trials and the baseline, retrained with new seeds and sorted from best to worst.
        baseline: The candidate with only early stopping and `keep`. It is not among `finalists` if the space has
            a technique with `"optional": False`.
        trials: A dict for each finished trial, with its `number`, `state`, `score`, `seconds` and `techniques`.
        monitor: The name of the metric that the scores measure.
        mode: `"min"` if lower scores are better, otherwise `"max"`.
    """

    finalists: list[Finalist]
    baseline: Finalist
    trials: list[dict[str, Any]]
    monitor: str
    mode: str = "min"

    @property
    def model(self) -> Regularized:
        """The trained model of the best finalist. Its `network` is the plain Keras model."""
        return self.finalists[0].model

    @property
    def techniques(self) -> list[Technique]:
        """New instances of the best finalist's techniques, to pass to `kr.regularize`."""
        return build_techniques(self.finalists[0].entries)

    def plot(self, path: str | os.PathLike[str] | None = None) -> bytes:
        """Plot the score of each trial.

        Args:
            path: An optional file to write the plot to.

        Returns:
            The plot as PNG bytes.
        """
        # Imported lazily, since importing matplotlib takes a second.
        from kerasreg.diagnosis import plots

        png = plots.plot_trials(self.trials, self.baseline.score, self.monitor, self.mode)
        if path is not None:
            files.write_file(Path(path), png)
        return png

    def _repr_png_(self) -> bytes:
        return self.plot()

    def __repr__(self) -> str:
        heading = f"After {len(self.trials)} trials, {self.monitor} on new seeds:"
        return "\n  ".join([heading, *map(repr, self.finalists)])
