"""The columns of each result table, and their formatting as Markdown."""

import contextlib
import string
from collections.abc import Mapping, Sequence

type Row = Mapping[str, object]
# Maps a header to the format string of its cells, or to several, of which the first without a null value is used.
type Columns = Mapping[str, str | tuple[str, ...]]

# Keyed by the name of the result file up to its first dot. Headers may refer to the file's `summary`.
COLUMNS: dict[str, Columns] = {
    "speed_accuracy": {
        "Seed": "{seed}",
        "Program": "{program}",
        "Time, s": "{seconds:.3g}",
        "Test accuracy": ("{test_accuracy:.2%} in epoch {epoch_count}", "{test_accuracy:.2%}"),
        "Reached {target_accuracy:.1%}": "{reached_target}",
        "Stock Keras time / this time": "{speedup:.1f}x",
        "Peak memory, MB": "{peak_megabytes:.0f}",
    },
    "speed_throughput": {
        "Network": "{network}",
        "Program": "{program}",
        "Examples/s": "{examples_per_second:,.0f}",
        "vs. stock Keras": "{speedup_over_keras:.2f}x",
        "vs. PyTorch": "{speedup_over_torch:.2f}x",
        "Fraction of peak FLOP/s": "{peak_flops_fraction:.0%}",
        "Validation accuracy, epoch {epoch_count}": "{validation_accuracy:.1%}",
        "Peak memory, MB": "{peak_megabytes:.0f}",
    },
    "speed_layers": {
        "Operation": "{operation}",
        "Baseline": "{baseline}",
        "kerasreg, ms": "{milliseconds:,.1f}",
        "Baseline, ms": "{baseline_milliseconds:,.1f}",
        "Ratio": ("{speedup:.1f}x faster", "{slowdown:.2f}x slower"),
        "Added memory (baseline), MB": "{added_megabytes:.0f} ({baseline_added_megabytes:.0f})",
    },
    "speed_steps": {
        "kerasreg": "{model}",
        "Baseline": "{baseline}",
        "Small": "{time_ratios[small]:.2f}x",
        "Large": "{time_ratios[large]:.2f}x",
        "Held-out": "{time_ratios[held_out]:.2f}x",
    },
    "speed_techniques": {
        "Technique": "{technique}",
        "Step, {example_counts[0]:,} examples": "{step_time_ratios[0]:.2f}x",
        "Step, {example_counts[1]:,} examples": "{step_time_ratios[1]:.2f}x",
        "Command, {example_counts[0]:,} examples": "{command_seconds[0]:.1f} s, +{added_megabytes[0]:.0f} MB",
        "Command, {example_counts[1]:,} examples": "{command_seconds[1]:.1f} s, +{added_megabytes[1]:.0f} MB",
    },
    "speed_commands": {
        "Command": "`{command}`",
        "CLI, {example_counts[0]:,} examples": "{command_seconds[0]:.1f} s, {peak_megabytes[0]:.0f} MB",
        "CLI, {example_counts[1]:,} examples": "{command_seconds[1]:.1f} s, {peak_megabytes[1]:.0f} MB",
        "Python, {example_counts[0]:,} examples": "{python_seconds[0]:.1f} s",
        "Python, {example_counts[1]:,} examples": "{python_seconds[1]:.1f} s",
    },
    "speed_neighbors": {"Dataset": "`{dataset}`", "Images": "{image_count:,}", "Time, s": "{seconds:.0f}"},
    "kill_and_resume": {
        "Kills": "{kill_count}",
        "Kills that left a partial file": "{partial_write_count}",
        "Identical weights and history": "{is_identical}",
    },
    "train": {"Seed": "{seed}", "Test accuracy": "{test_accuracy:.2%}"},
    "compare": {
        "Recipe": "`{recipe}`",
        "Test error, %": "{test_error_percent:.3}",
        "Per seed": "{seed_errors_percent:.3}",
        "Error reduction": "{error_reduction:.0%}",
        "Published test error": "{published}",
        "Validation labels": ("{validation_label_count:,}", "about {approximate_validation_label_count:,}"),
    },
    "unlabeled_defaults": {
        "Task": "{task}",
        "Technique": "`{technique}`",
        "Error on {split} set, width {widths[0]}": "{errors[0]:.1%}",
        "Error on {split} set, width {widths[1]}": "{errors[1]:.1%}",
    },
    "tune_images": {
        "Dataset": "{dataset}",
        "Training images": "{train_count:,}",
        "Validation images": "{validation_count:,}",
        "Budget, s": "{budget_seconds:.0f}",
        "Trials": "{trial_count}",
        "Baseline test error": "{baseline_error:.2%}",
        "Tuned test error": "{tuned_error:.2%}",
        "Error reduction": "{error_reduction:.0%}",
    },
    "tune_tables": {
        "Dataset": "{dataset}",
        "Metric": "{metric}",
        "Tuned MLP": "{tuned:,.{decimals}f}",
        "Untuned MLP": "{untuned:,.{decimals}f}",
        "Linear": "{linear:,.{decimals}f}",
        "Boosting": "{boosting:,.{decimals}f}",
        "Tuned minus best scikit-learn model": "{minus_best_peer:+.{decimals}f}",
        "Tuned minus untuned": "{minus_untuned:+.{decimals}f}",
    },
    "tune_speed": {
        "Tuner": "{tuner}",
        "Time per search, s": "{seconds:.0f}",
        "Test accuracy per search": "{test_accuracies:.1%}",
    },
    "filters": {
        "Penalty": "`{penalty}`",
        "Test error, %": "{test_error_percent:.2f}",
        "Standard deviation of the kernel": "{kernel_std:.3f}",
        "Exactly zero": "{zero_fraction:.0%}",
    },
    "autoencoder": {
        "Technique": "`{technique}`",
        "Mean hidden activation": "{mean_activation:.2f}",
        "Published": "{published}",
        "Test RMSE, pixel levels": "{test_rmse:.1f}",
    },
    "regularizers": {
        "Regularizer": "{regularizer}",
        "Test error with SGD, %": "{test_error_percent[sgd]:.2f}",
        "With Adam": "{test_error_percent[adam]:.2f}",
        "Published": "{published:.2f}",
    },
    "dropconnect": {
        "Network": "{network}",
        "Test error, %": "{test_error_percent:.2f}",
        "Published": "{published:.2f}",
    },
    "masks": {
        "Rate": "{rate}",
        "kerasreg's masks": "{variance_ratio:.2f}",
        "One mask per batch": "{shared_mask_variance_ratio:.2f}",
    },
    "averaging": {
        "Inference": ("Monte Carlo, n = {sample_count}", "Weight scaling"),
        "Test error, %": "{test_error_percent:.2f}",
    },
    "sunspots": {
        "Penalty": "{penalty}",
        "Strength": "{strength}",
        "MSE / test variance": "{mse_over_test_variance:.3f}",
        "MSE / series variance": "{mse_over_series_variance:.3f}",
        "Published": "{published:.3f}",
    },
    "lecture": {"Experiment": "{experiment}", "Maximum distance from the closed form": "{max_distance:.0e}"},
    "leaderboard": {
        "Technique": "`{technique}`",
        "Test accuracy, %": "{test_accuracy_percent:.2f}",
        "Paired gain": "{gain_percent:.2f}",
        "Log loss": "{log_loss:.3f}",
        "Calibration error, %": "{calibration_error_percent:.1f}",
        "CPU seconds": "{cpu_seconds:.1f}",
    },
}
# Sentences that follow a table, formatted with its `summary`.
CAPTIONS: dict[str, tuple[str, ...]] = {
    "speed_throughput": (
        "Peak: {peak_gflops[float32]:.0f} GFLOP/s in float32 and {peak_gflops[bfloat16]:.0f} in bfloat16.",
        "Peak: {peak_gflops[float32]:.0f} GFLOP/s in float32. bfloat16 is not available.",
    ),
    "speed_commands": ("Importing Keras takes about {keras_import_seconds:.0f} s.",),
    "tune_speed": ("Median time of `kr.tune` / median time of KerasTuner: {time_ratio:.2f}.",),
}


class _NullValueError(Exception):
    """A format string refers to a null value."""


class _CellFormatter(string.Formatter):
    """A formatter that also accepts booleans, lists, and a mean with its `std` or `margin`."""

    def format_field(self, value: object, format_spec: str) -> str:
        match value:
            case None:
                raise _NullValueError
            case bool():
                return "yes" if value else "**no**"
            case list():
                return ", ".join(format(element, format_spec) for element in value)
            case {"mean": mean, "std": spread} | {"mean": mean, "margin": spread}:
                return f"{mean:{format_spec}} \u00b1 {spread:{format_spec.lstrip('+')}}"
            case _:
                return format(value, format_spec)


def format_cell(templates: str | tuple[str, ...], row: Row) -> str:
    """Return the first of `templates` that refers to no null value, formatted with `row`, or an empty string."""
    for template in (templates,) if isinstance(templates, str) else templates:
        with contextlib.suppress(_NullValueError):
            return _CellFormatter().vformat(template, (), row)
    return ""


def format_table(columns: Columns, rows: Sequence[Row]) -> str:
    """Return a Markdown table, omitting the columns that are empty in every row."""
    cells = {header: [format_cell(templates, row) for row in rows] for header, templates in columns.items()}
    cells = {header: column for header, column in cells.items() if any(column)}
    header_line, *lines = (f"| {' | '.join(line)} |\n" for line in (cells, *zip(*cells.values(), strict=True)))
    return "".join([header_line, f"|{'---|' * len(cells)}\n", *lines])


def format_results(name: str, rows: Sequence[Row], summary: Row) -> str:
    """Return the Markdown table and the caption of the result file `name`."""
    kind = name.partition(".")[0]
    table = format_table({format_cell(header, summary): cell for header, cell in COLUMNS[kind].items()}, rows)
    caption = format_cell(CAPTIONS.get(kind, ()), summary)
    return f"{table}\n{caption}\n" if caption else table
