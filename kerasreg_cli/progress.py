"""The progress display during training."""

import time

import keras
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn


class ProgressDisplay(keras.callbacks.Callback):
    """A callback that prints a line for every epoch and, on a terminal, shows one progress bar for all epochs."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        self.progress_bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task_id = self.progress_bar.add_task("starting", total=None)
        self._epoch, self._epoch_start_time, self._phase = 0, 0.0, "fit"

    def get_phase_callbacks(self, phase: str) -> list[keras.callbacks.Callback]:
        self._phase = phase
        return [self]

    def on_train_begin(self, logs: object = None) -> None:
        if self._phase == "pretraining":
            self._console.print("Pretraining the embeddings on unlabeled text:")
        elif self._phase != "fit":
            self._console.print("Training on the training and validation data together:")
        else:
            self._console.print(f"{self.model.network.name}, {self.model.network.count_params():,} parameters")
            for line in self.model.format_placements():
                self._console.print(line)
        self.progress_bar.reset(self._task_id, total=self.params["epochs"] * self.params["steps"])

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._epoch, self._epoch_start_time = epoch, time.perf_counter()
        self.progress_bar.update(self._task_id, description=f"epoch {epoch + 1}")

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.progress_bar.update(self._task_id, completed=self._epoch * self.params["steps"] + batch + 1)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        metric_names = [name for name in logs if name.removeprefix("val_") not in self.model.penalty_names]
        scores = "  ".join(f"{name} {logs[name]:.4f}" for name in metric_names)
        epoch_counter = f"{epoch + 1:>{len(str(self.params['epochs']))}}/{self.params['epochs']}"
        self._console.print(f"epoch {epoch_counter}  {scores}  {time.perf_counter() - self._epoch_start_time:.1f}s")
