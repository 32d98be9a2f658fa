"""The page: its figures against independent ones, and text that stays text."""

import html.parser
import pathlib
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drbm_gp import load, plots, report
from drbm_gp.cli import main
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier

HOSTILE = '<script>alert("x")</script>$a^$'


class Page(html.parser.HTMLParser):
    """Its tags, its text, and the rows of its tables."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text, self.rows, self.in_cell = set(), [], "", [], False
        self.feed(pathlib.Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]
        self.rows += [[]] * (tag == "tr")
        self.in_cell = tag in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell and data.strip():
            self.rows[-1].append(data)

    def error(self, start):
        return next(float(re.match(r"[\d.]+", row[1])[0]) for row in self.rows if row[0].startswith(start))


def test_the_figures_are_right_and_text_stays_text(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=60), HOSTILE: rng.choice([HOSTILE, "b"], 60), "same": 1.0})
    X.index = [f"{HOSTILE}{i}" for i in range(60)]
    y = (X.a**2 + (X[HOSTILE] == "b") + 0.1 * rng.normal(size=60)).rename(HOSTILE)
    y.iloc[7] += 0.8
    model = GPRegressor().fit(X, y)
    report(model, tmp_path / "r.html", X[:3].assign(a=[0.1, 40, -0.2]))
    page = Page(tmp_path / "r.html")

    assert "script" not in page.tags and all(source.startswith(("data:image/png", "#")) for source in page.sources)
    assert page.error("This model") == pytest.approx(np.sqrt(np.mean((model.held_out_.prediction - y) ** 2)), 0.01)
    assert page.error("A constant") == pytest.approx(y.std(), 0.02)
    assert page.error("A linear model") > 3 * page.error("This model")
    assert page.rows[page.rows.index(["Id", "Label", "Predicted", "95% interval"]) + 1][0] == f"{HOSTILE}7"
    assert page.rows[page.rows.index(["Id", "Novelty", f"Predicted {HOSTILE}"]) + 1][:2] == [f"{HOSTILE}1", "1"]
    assert ["same", "left out: it is constant"] in page.rows


def test_with_few_labels_the_linear_model_leaves_out_one_at_a_time(tmp_path):
    X, y = (part[:50] for part in load_diabetes(return_X_y=True))
    report(GPRegressor().fit(X, y), tmp_path / "r.html", train=(X, y))
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 5, 23)))
    rmse = np.sqrt(np.mean((cross_val_predict(ridge, X, y, cv=LeaveOneOut()) - y) ** 2))
    assert Page(tmp_path / "r.html").error("A linear model") == pytest.approx(rmse, 0.01)


def test_the_band_of_an_effect_keeps_to_the_targets_bounds(tmp_path, monkeypatch):
    rng, bands, draw = np.random.default_rng(0), [], plots.effect
    x = rng.uniform(-3, 3, 40)
    y = np.maximum(np.sinh(x) + 0.3 * rng.normal(size=40), 0)
    monkeypatch.setattr(
        plots, "effect", lambda x, curves, *rest: bands.extend(curves.values()) or draw(x, curves, *rest)
    )
    report(GPRegressor().fit(x[:, None], y), tmp_path / "r.html", train=(x[:, None], y))
    ((middle, lower, upper),) = bands
    assert lower.min() >= 0 and np.all(lower <= middle + 1e-3) and np.all(middle <= upper + 1e-3)
    assert np.ptp(upper - lower) > 0.1


@pytest.mark.slow
def test_two_commands_lead_from_an_export_to_a_report(tmp_path, monkeypatch):
    rng, nm = np.random.default_rng(0), np.arange(1100, 1200, 2)
    fat, names = rng.uniform(5, 30, 60), [f"S{i}" for i in range(60)]
    spectra = fat[:, None] / 100 * np.exp(-((nm - 1150) ** 2) / 200) + rng.normal(size=(60, 1)) / 5 + nm / 1000
    spectra += rng.normal(size=spectra.shape) / 1000
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(spectra.T, pd.Index(nm, name="Wavelength"), names).to_csv("export.csv")
    reference = pd.DataFrame({"name": [*names[:45], "lost"], "fat": [*fat[:44], -999, 1]})
    reference[::-1].to_excel("reference.xlsx", index=False)
    assert not main(["fit", "--train=export.csv", "--labels=reference.xlsx", "--target=fat", "--out=m", "--effort=low"])
    assert not main(["report", "--model_file=m", "--out=r.html"])
    page = Page("r.html")
    assert page.error("This model") == pytest.approx(load("m").expected_error_, 0.02)
    assert page.error("The same without the unlabelled rows") < page.error("A constant") / 10
    assert all(words in page.text for words in ("'lost'", "'S59'", "drbm-gp fit", "--labels=reference.xlsx"))
    assert load("m").candidates_.candidate[0] in page.text
    assert any(row[0] == "S44" and "outlier" in row[1] for row in page.rows)


DIGITS, LABELS = (part[:300] for part in load_digits(return_X_y=True))
TABLE = pd.DataFrame(DIGITS[:, 20:24]).add_prefix("x").assign(kind=np.where(LABELS % 2, "odd", "even"))
SETS = pd.DataFrame({"big": LABELS > 4, "odd": LABELS % 2}).astype(float)
NUMBERS = pd.DataFrame({"digit": LABELS, "ink": DIGITS.sum(axis=1)}).mask(np.eye(300, 2, dtype=bool))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (RBMClassifier(20, epochs=30), DIGITS, LABELS),
        (RBMClassifier(20, epochs=5), TABLE, SETS),
        (GPClassifier(), TABLE[:60], LABELS[:60].astype(str)),
        (GPClassifier(), TABLE[:60], SETS[:60]),
        (GPRegressor(), TABLE[:60], NUMBERS[:60]),
        (GPRegressor(DBN((20,), epochs=2), fine_tune=False), DIGITS[:60], LABELS[:60]),
    ],
)
def test_every_kind_of_model_has_its_errors_beside_the_baselines(tmp_path, model, X, y):
    report(model.fit(X, y), tmp_path / "r.html", X[:20], train=(X, y))
    page = Page(tmp_path / "r.html")
    assert min(map(page.error, ("This model", "A linear model", "A constant"))) > 0 and "img" in page.tags
    if y is LABELS:
        start = page.rows.index(list("0123456789")) + 1
        counts = np.array(page.rows[start : start + 10], int)[:, 1:]
        assert np.trace(counts) == np.sum(model.held_out_.y == model.predict(X[model.held_out_.index]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((pathlib.Path(__file__).parent / "fixtures").glob("v[123]/*.safetensors")), ids=str
)
def test_a_released_model_has_a_report(tmp_path, path):
    report(model := load(path), tmp_path / "r.html")
    assert f"{type(model).__name__}(" in Page(tmp_path / "r.html").text
