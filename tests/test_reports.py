"""The page: its figures against independent ones, and text that stays text."""

import datetime
import hashlib
import html.parser
import pathlib
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error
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


@pytest.mark.slow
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
    files = "--train=export.csv", "--labels=reference.xlsx"
    assert not main(["fit", *files, "--target=fat", "--keep=sample", "--out=m", "--effort=low"])
    assert not main(["report", "--model_file=m", "--out=r.html"])
    page = Page("r.html")
    assert page.error("This model") == pytest.approx(load("m").expected_error_, 0.02)
    assert page.error("The same without the unlabelled rows") < page.error("A constant") / 10
    assert all(words in page.text for words in ("not in export.csv (1)", "drbm-gp fit", "--labels=reference.xlsx"))
    assert page.error("Partial least squares") < page.error("A constant") / 10
    assert load("m").candidates_.candidate[0] in page.text
    assert any(row[0] == "S44" and "outlier" in row[1] for row in page.rows)


def cell(page, measure, column=1):
    return float(re.match(r"-?[\d.]+", next(row for row in page.rows if row[0] == measure)[column])[0])


@pytest.mark.slow
def test_new_labels_validate_the_model_or_do_not(tmp_path, monkeypatch):
    rng, curves, draw = np.random.default_rng(0), [], plots.coverage
    x = rng.uniform(size=(460, 2))
    y = np.exp(3 * x[:, 0] + 0.3 * rng.normal(size=460))
    model = GPRegressor().fit(x[:60], y[:60])
    monkeypatch.setattr(plots, "coverage", lambda *given: curves.append(given) or draw(*given))
    report(model, tmp_path / "r.html", x[60:], np.r_[np.nan, y[61:]])
    page, mean = Page(tmp_path / "r.html"), model.predict(x[61:])
    expected = [root_mean_squared_error(y[61:], mean), r2_score(y[61:], mean), np.mean(mean - y[61:])]
    found = [cell(page, measure) for measure in ("RMSE", "R²", "bias", "slope")]
    np.testing.assert_allclose(found, [*expected, np.polyfit(mean, y[61:], 1)[0]], rtol=0.01)
    assert cell(page, "RMSE", 2) == page.error("This model")
    assert "on 399 new labels" in page.text and f"{datetime.datetime.now(datetime.UTC):%Y-%m}" in page.text
    # The intervals are skewed, so a normal's would hold other shares.
    (levels, observed), _ = curves
    for level, share in zip(levels, observed["new labels"], strict=True):
        lower, upper = model.predict_interval(x[61:], level)
        assert share == np.mean((lower <= y[61:]) & (y[61:] <= upper))
    held = model.held_out_
    assert curves[1][1]["held-out labels"][-2] == held.y.between(held.lower, held.upper).mean()

    assert "WORSE" not in page.text
    report(model, tmp_path / "r.html", x[60:], 3 * y[60:])
    assert all(words in Page(tmp_path / "r.html").text for words in ("WORSE than promised", "TOO FEW"))


@pytest.mark.slow
def test_a_rare_class_that_is_never_found_is_in_the_verdict(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = np.where(rng.random(400) < 0.08, "active", "inactive")
    model = GPClassifier(max_iter=3).fit(x[:100], y[:100])
    report(model, tmp_path / "r.html", x[100:], y[100:])
    page, count = Page(tmp_path / "r.html"), np.sum(y[100:] == "active")
    assert f"finds 0 of the {count} rows of the rare class 'active'" in page.text
    area = roc_auc_score(y[100:] == "active", model.predict_proba(x[100:])[:, 0])
    assert [cell(page, "active", j) for j in (1, 3, 4)] == [count, 0, round(area, 2)]


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.normal(size=60), "dose (mg)": 100 * rng.random(60), "case_id": 770_001 + np.arange(60)}
    )
    table = table.assign(y=(table.a + 0.1 * rng.normal(size=60)).mask(table.index > 55))
    names = [f"Zz{i:03}" for i in range(60)]
    table.assign(patient=names, ward=[f"Zz-ward{i // 3}" for i in range(60)]).to_csv("t.csv", index=False)
    table.drop(columns="y").assign(patient=names).to_csv("x.csv", index=False)
    pd.DataFrame({"patient": [*names[:-1], "Zz999"], "y": table.y, "z": 1.5}).to_csv("y.csv", index=False)
    return table


@pytest.mark.filterwarnings("always::UserWarning")
@pytest.mark.parametrize(
    "flags",
    [
        "--train=t.csv --ignore=patient,ward",
        pytest.param("--train=t.csv --groups=ward", marks=pytest.mark.slow),
        pytest.param("--train=t.csv --features=a", marks=pytest.mark.slow),
        pytest.param("--train=x.csv --labels=y.csv", marks=pytest.mark.slow),
    ],
)
def test_names_and_ids_are_stored_nowhere(clinic, flags):
    assert not main(["fit", *flags.split(), "--target=y", "--model=gp_regressor", "--out=m"])
    assert not main(["report", "--model_file=m", "--data=t.csv", "--out=r.html"])
    stored, page = pathlib.Path("m").read_bytes(), Page("r.html")
    secrets = ["Zz0".encode(code) for code in ("utf-8", "utf-32-le")] + ["Zz-".encode("utf-32-le"), b"Zz-", b"Zz9"]
    secrets += [np.float64(case).tobytes() for case in clinic.case_id]
    assert clinic.a.to_numpy()[:1].round(8) in load("m").labelled_.data.X.round(8)
    assert not any(secret in stored for secret in secrets) and "Zz" not in page.text and "7700" not in page.text
    assert hashlib.sha256(pathlib.Path("t.csv").read_bytes()).hexdigest() in page.text and "56 new labels" in page.text


@pytest.mark.slow
def test_kept_names_are_in_the_report_and_its_command_gives_the_same_model(clinic):
    flags = ["--noard", "--nostandardize", "--features=a,dose (mg)", "--keep=patient", "--missing=-999,not done"]
    assert not main(["fit", "--train=t.csv", "--target=y", "--model=gp_regressor", *flags, "--out=m"])
    assert not main(["report", "--model_file=m", "--out=r.html"])
    page = Page("r.html")
    assert not main(shlex.split(re.search(r"drbm-gp (fit .*OUT)", page.text)[1]))
    assert repr(load("OUT").get_params()) == repr(load("m").get_params())
    assert not load("m").standardize and "Zz0" in page.text
    np.testing.assert_array_equal(*(load(path).predict(clinic) for path in ("m", "OUT")))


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
    report(model.fit(X, y), tmp_path / "r.html", X[:20], y[:20], train=(X, y))
    page = Page(tmp_path / "r.html")
    assert "new labels the" in page.text
    assert min(map(page.error, ("This model", "A linear model", "A constant"))) > 0 and "img" in page.tags
    if y is LABELS:
        start = page.rows.index(list("0123456789"), page.rows.index(list("0123456789")) + 1) + 1
        counts = np.array(page.rows[start : start + 10], int)[:, 1:]
        assert np.trace(counts) == np.sum(model.held_out_.y == model.predict(X[model.held_out_.index]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((pathlib.Path(__file__).parent / "fixtures").glob("v[1234]/*.safetensors")), ids=str
)
def test_a_released_model_has_a_report(tmp_path, path):
    report(model := load(path), tmp_path / "r.html")
    assert f"{type(model).__name__}(" in Page(tmp_path / "r.html").text
