import html
import json
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pytest

from patchwire.boards.build import plan_for
from patchwire.boards.build_directory import Build
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreSpec
from patchwire.boards.toolchain.build_flow import TimingSummary
from patchwire.build_files import MODEL
from patchwire.cli.reporting import figures
from patchwire.hw.resources import Resources
from patchwire.model import load_model, save_model
from patchwire.model.class_counts import ClassCounts
from patchwire.model.model import Model
from patchwire.model.stages import Stage
from support import factories

CLASS_NAMES = ("</td><script>alert(1)</script>", '" onload="alert(1)', "{{ 7 * 7 }} 猫 &amp;")
RNG = np.random.default_rng(0)

# The report allows no script, so an enclosing page measures it.
FRAME_HTML = """<!doctype html><meta charset="utf-8"><iframe width="375" srcdoc="%s" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    imageWidths: all('img').map(image => image.naturalWidth),
    activeElements: all('script, link, [onload], [src]:not([src^=data])').length,
    brokenLinks: all('a').filter(a => !page.querySelector(a.getAttribute('href'))).length,
    classes: all('.matrix thead bdi').map(cell => cell.textContent),
    text: page.body.innerText,
  })"></iframe>"""
DISABLED_FEATURES = "background-networking component-update sync quic gpu"


def measure_in_browser(report):
    """Render the report in Chromium, 375 pixels wide, and return the measurements."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "Chromium is not installed"
    frame = report.with_name("frame.html")
    frame.write_text(FRAME_HTML % html.escape(report.read_text("utf-8")), "utf-8")
    options = ["--headless", "--no-sandbox", "--no-first-run", f"--user-data-dir={frame}.profile"]
    options += [f"--disable-{feature}" for feature in DISABLED_FEATURES.split()]
    command = [browser, *options, "--dump-dom", frame.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    return json.loads(html.unescape(re.search("(?s)<body>(.*)</body>", dom)[1]))


def save_model_and_data(pipeline, names, directory):
    """Save a model, and 30 images of which it misclassifies the first 6."""
    save_model(Model(pipeline, names, accuracy=0.25, float_accuracy=0.375), directory / MODEL)
    images = RNG.integers(256, size=(30, *pipeline.input_spec.shape), dtype=np.uint8)
    labels = pipeline.predict(images) - (np.arange(30) < 6)
    np.savez(directory / "data.npz", x=images, y=np.array(names)[labels])
    return directory / MODEL, directory / "data.npz"


def write_fake_build(pipeline, directory):
    """Write a build manifest with fake measurements, which the report must repeat."""
    plan, used = plan_for(pipeline, board := find_board("ulx3s-25f")), Resources(1234, 567, 8)
    design = board, CoreSpec(), plan.fabric, plan.parameters, plan.cycles_per_image
    Build(directory, *design, used, 96.0, TimingSummary(1, 101.5, 200, 90), {}, {}).write_manifest()
    return directory


def test_page_renders_in_a_browser(cli, tmp_path):
    model, data = save_model_and_data(factories.create_small_pcanet(), CLASS_NAMES, tmp_path)
    build = write_fake_build(factories.create_small_pcanet(), tmp_path)
    result = cli("report", model, data, "--build", build, "-o", tmp_path / "r.html", "--json")
    assert (result.json["images"], result.json["accuracy"]) == (30, 0.8)

    page = measure_in_browser(tmp_path / "r.html")
    assert (page["overflow"], page["activeElements"], page["brokenLinks"]) == (0, 0, 0)
    assert page["classes"] == list(CLASS_NAMES)
    assert len(page["imageWidths"]) > 20
    assert all(page["imageWidths"])
    assert page["text"].count(" predicted as ") == 6
    for value in ("80.00%", "25.00%", "37.50%", "1,500,000", "96.0 MHz", "101.5", "1,234"):
        assert value in page["text"]
    for phrase in ("2 filters of 3×3", "3 filters of 3×3", "Sign hash", "adder graph"):
        assert phrase in page["text"]


def create_pyramid_pipeline():
    filtered = factories.append_filters(
        factories.create_pixel_pipeline((8, 12, 3), 5), RNG, 4, (3, 3)
    )
    return factories.append_classifier(
        factories.append_histogram(filtered, 4, (4, 4), (2, 2), (2, 1)), RNG, 40
    )


@pytest.mark.parametrize(
    "create_pipeline", [factories.create_small_sparse, create_pyramid_pipeline]
)
def test_every_stage_is_shown(create_pipeline, cli, tmp_path):
    pipeline = create_pipeline()
    names = tuple(f"class {n}" for n in range(pipeline.classifier.class_count))
    assert (
        cli(
            "report", *save_model_and_data(pipeline, names, tmp_path), "-o", tmp_path / "r.html"
        ).status
        == 0
    )
    titles = re.findall("<h3>(.*?)</h3>", (tmp_path / "r.html").read_text("utf-8"))
    assert titles[1:] == ["Input", *(stage.name.capitalize() for stage in pipeline.stages)]


def test_the_build_of_another_model_is_rejected(cli, tmp_path):
    _, data = save_model_and_data(factories.create_small_pcanet(), CLASS_NAMES, tmp_path)
    build = write_fake_build(factories.create_small_pcanet(), tmp_path)
    save_model(Model(factories.create_small_pcanet(seed=1), CLASS_NAMES), tmp_path / "other")
    result = cli("report", tmp_path / "other", data, "--build", build, "-o", tmp_path / "r.html")
    assert result.status == 2
    assert "another model" in result.err


@pytest.mark.parametrize(("shape", "expected_image_count"), [((2, 3, 4), 4), ((1, 1, 24), 1)])
def test_unknown_stage_gets_a_default_figure(shape, expected_image_count):
    @dataclass(frozen=True, eq=False)
    class Truncate(Stage):
        name = "truncate"
        weights: np.ndarray

        @property
        @override
        def output(self):
            return replace(self.input_spec, rows=shape[0], columns=shape[1], depth=shape[2])

        @override
        def compute(self, values):
            return values.reshape(len(values), -1)[:, :24].reshape(-1, *shape)

    pipeline = factories.create_small_pcanet()
    pipeline = replace(pipeline, stages=pipeline.stages[:2])
    pipeline = pipeline.append_stage(Truncate(pipeline.output, np.ones(5)))
    image = RNG.integers(256, size=pipeline.input_spec.shape, dtype=np.uint8)
    *_, figure = figures.create_stage_figures(pipeline, image)
    assert (figure.title, len(figure.image_uris)) == ("Truncate", expected_image_count)
    assert not list(figures.create_filter_figures(pipeline))


def test_page_shows_validation_metrics_and_training_notes(cli, tmp_path):
    path, data = save_model_and_data(factories.create_small_pcanet(), CLASS_NAMES, tmp_path)
    counts = ClassCounts((8, 4, 4), (0, 1, 3))
    model = replace(load_model(path), validation=counts, training_notes=("Reduced <blocks>.",))
    save_model(model, path)
    assert cli("report", path, data, "-o", tmp_path / "r.html").status == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "Float validation Accuracy 37.50% Integer validation Accuracy 25.00%" in text
    assert "Integer validation Balanced accuracy 33.33%" in text
    assert "quantising pixels and filters is not measured" in text
    assert "Reduced &lt;blocks&gt;." in text
