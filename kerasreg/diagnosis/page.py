"""Rendering of the HTML report."""

import base64
from collections.abc import Collection
from importlib import resources
from typing import TYPE_CHECKING

import jinja2

from kerasreg.diagnosis import plots

if TYPE_CHECKING:
    from kerasreg.diagnosis.result import Diagnosis

_MAX_CURVES = 12


def render_page(diagnosis: "Diagnosis", placements: Collection[str], **context: object) -> str:
    """Render `page.html`. Penalties, whose names are in `placements`, are plotted after the loss and the metrics."""
    names = [name for name in diagnosis.history if not name.startswith("val_")]
    names = sorted(names, key=lambda name: (name != "loss", name in placements))[:_MAX_CURVES]
    environment = jinja2.Environment(autoescape=True)
    filters = (encode_data_url, format_histogram_path, plots.encode_image, plots.create_mosaic)
    environment.filters |= {function.__name__: function for function in filters}
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        context,
        diagnosis=diagnosis,
        placements=placements,
        curves={name: plots.plot_learning_curve(diagnosis.history, name, diagnosis.best_epoch) for name in names},
        calibration_plots={task: plots.plot_calibration(fit.validation) for task, fit in diagnosis.findings.items()},
    )


def encode_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def format_histogram_path(counts: list[int]) -> str:
    """Return an SVG path of height 1. The square-root scale keeps the tails visible next to a peak at zero."""
    return "M0 1" + "".join(f"V{1 - (count / max(counts)) ** 0.5:.2f}h1" for count in counts) + "V1z"
