import matplotlib
import matplotlib.image
import numpy as np
import pytest
from matplotlib.text import Text

from drbm_gp import plots

NAME = r"_cost $\notacommand$"
V = np.array([0.25, 0.5])


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (plots.predictions, (V, {NAME: (V, V)}, NAME)),
        (plots.interval_calibration, ({NAME: (V, V, V)},)),
        (plots.reliability, ({NAME: ([0, 1], V)},)),
        (plots.learning_curves, ({NAME: V}, NAME)),
        (plots.length_scale_histogram, ({NAME: V},)),
        (plots.image_grid, (np.eye(4), (2, 2), 4, [NAME])),
        (plots.class_embedding, (np.eye(2), [NAME, "b"])),
        (plots.class_similarity, (np.eye(2), [NAME, "b"])),
        (plots.influential_words, (np.eye(2), [NAME, "y"], [NAME, "b"])),
    ],
)
def test_names_stay_literal_and_nothing_global_changes(function, args):
    settings = matplotlib.rcParams.copy()
    figure = function(*args)
    figure.draw_without_rendering()  # would raise on parsing the name as mathematics
    assert any(NAME in text.get_text() for text in figure.findobj(Text))
    assert figure.canvas.manager is None  # unknown to pyplot
    assert dict.__eq__(settings, matplotlib.rcParams)


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_the_suffix_chooses_the_format(tmp_path, name, start):
    plots.save_figure(plots.image_grid(np.eye(4), (2, 2)), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "figure.unknown"
    path.write_text("old")
    with pytest.raises(ValueError, match="not supported"):
        plots.save_figure(plots.image_grid(np.eye(4), (2, 2)), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_png_of_noise_is_faithful(tmp_path):
    figure = plots.filters(np.random.default_rng(0).normal(size=(100, 784)), (28, 28))
    plots.save_figure(figure, tmp_path / "filters.png")
    figure.canvas.draw()
    np.testing.assert_allclose(
        255 * matplotlib.image.imread(tmp_path / "filters.png"), figure.canvas.buffer_rgba(), atol=2
    )
