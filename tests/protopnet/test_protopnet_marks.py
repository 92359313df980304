import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from protopnet_kit import COLOURS, audit, colour_model, squares

import auditkit
from auditkit_protopnet import marks, train

PREPARE = Path(__file__).parents[2] / "examples" / "ultrasound" / "prepare.py"


@pytest.mark.parametrize("options", [["--marker"], []], ids=["planted", "twin without it"])
def test_a_corner_marker_on_real_scans(data_folder, tmp_path, monkeypatch, options):
    arguments = [PREPARE, data_folder / "breastmnist.npz", tmp_path, *options]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    runpy.run_path(str(PREPARE))
    audit_file = train(tmp_path / "train", tmp_path / "test", "small", tmp_path / "model")
    audit_file.write_text(audit_file.read_text() + '[run]\nonly = ["protopnet"]\n')
    done = auditkit.evaluate(audit_file)
    evidence, exhibits = done.evidence["protopnet"], done.gathered.annex.exhibits["protopnet"]
    found = [finding for finding in evidence.findings if "fixed mark" in finding.message]
    assert evidence.status == "ok"
    if not options:
        assert (evidence.metrics["marker"].value, found) == (0, [])
        assert evidence.metrics["mark_effect"].value == 0
        assert not any(finding.spoils_test for finding in evidence.findings)
        assert exhibits[0].title == "The leading prototypes"
        return
    (warning,), (marked, leading, *_) = found, exhibits
    assert (warning.code, warning.severity) == ("protopnet.weak_prototypes", "warning")
    assert "(top left)" in warning.message
    assert warning.spoils_test
    assert warning.metrics == ["marker_support", "mark_effect"]
    assert warning.message.endswith("to malignant.")
    assert marked.shelves[0].examples[0].box == pytest.approx(np.array([1, 1, 5, 5]) / 28)
    first = leading.shelves[0].examples[0]
    assert first.note.split(":")[0].lower() in warning.about
    assert max(first.box[:2]) < 3 / 28


def test_a_mark_that_no_prototype_responds_to_is_not_reported():
    (pixels, labels), test = squares(144), squares(30, seed=1)
    model = colour_model(pixels)
    pixels[labels == 0, :4, :4] = 255
    assert marks.shared_pixels(pixels[labels == 0], pixels[labels == 1])[0].sum() == 16
    assert audit(model, (pixels, labels), test).evidence["protopnet"].metrics["marker"].value == 0


@pytest.mark.parametrize(("top", "flagged"), [(0, 6), (4, 0)])
def test_a_prototype_at_the_edge_is_background_only_if_the_rim_sets_it_off(top, flagged):
    """Both rows of cells lie in the top third, and only the first in the outer sixth."""
    pixels, labels = squares(144)
    pixels[:] = 120
    pixels[:, top : top + 4, 8:12] = COLOURS[np.arange(144) % 6, None, None]
    done = audit(colour_model(pixels), (pixels, labels), (pixels[:30], labels[:30]))
    assert done.evidence["protopnet"].metrics["background"].value == flagged


def test_a_mark_survives_noise_and_a_frame_that_all_classes_have_is_none():
    rng = np.random.default_rng(0)
    nearest, others = rng.integers(0, 256, (2, 12, 30, 30, 3), np.uint8)
    nearest[:, :2] = others[:, :2] = 0
    nearest[:, 14:16, 14:16] = 200
    nearest[1:, 24:27, 25:29] = rng.integers(235, 250, (11, 3, 4, 3))
    expected = np.zeros((30, 30), bool)
    expected[24:27, 25:29] = True
    np.testing.assert_array_equal(marks.shared_pixels(nearest, others)[0], expected)
