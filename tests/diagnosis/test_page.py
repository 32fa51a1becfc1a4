import html

import numpy as np
import pytest
from helpers import make_images

import kerasreg as kr


@pytest.fixture(scope="module")
def diagnosis():
    network = kr.models.convnet((6, 6, 1), 3, filters=(4,), hidden=())
    network.get_layer("logits").kernel.assign(np.where(np.arange(36)[:, None] < 9, 0, np.ones((36, 3))))
    history = {"loss": [3, 2, 1], "val_loss": [3, 2, 4], "$\\bad$": [1, 1, 1]}
    class_names = ["<script>alert(1)</script>", "$\\frac{$", "{{ 7 * 7 }}"]
    return kr.diagnose(network, make_images(40), make_images(40), history, class_names)


@pytest.fixture(scope="module")
def page(diagnosis, tmp_path_factory):
    path = tmp_path_factory.mktemp("diagnosis") / "page.html"
    diagnosis.save(path)
    return path.read_text("utf-8")


def test_page_is_self_contained(page):
    curve_count, calibration_count, mistake_count, mosaic_count = 2, 1, 12, 1
    expected = curve_count + calibration_count + mistake_count + mosaic_count
    assert page.count("src=") == page.count('src="data:image/png') == expected
    assert "http" not in page.split("<img")[0]


def test_page_escapes_class_names(page):
    assert "<script" not in page
    assert "{{ 7 * 7 }}" in page


def test_page_reports_the_best_epoch(page):
    assert "lowest in epoch 2" in page


def test_notebook_output_embeds_the_page(diagnosis, page):
    assert html.escape(page) in diagnosis._repr_html_()


def test_diagnosis_summarizes_kernels_and_filters(diagnosis):
    assert (diagnosis.kernels[1].sparsity, diagnosis.kernels[1].norm) == (0.25, 9)
    assert diagnosis.filters.shape == (4, 3, 3, 1)
