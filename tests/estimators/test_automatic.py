import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV

from drbm_gp import auto, gp, load, plots, save
from drbm_gp.auto.stacking import stack
from drbm_gp.data.gaps import Factors
from drbm_gp.deep_kernel import inference
from drbm_gp.estimators import AutoGPClassifier, AutoGPRegressor, metrics

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 5))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=600)
CHEAP = [auto.Candidate("scaled", "linear"), auto.Candidate("scaled", "gaussian")]


@pytest.fixture(scope="module")
def model():
    return AutoGPRegressor().fit(X[:80], Y[:80], X_unlabeled=X[80:200])


def test_it_finds_the_columns_that_matter_and_knows_its_error(model):
    found = metrics.evaluate(model, X[200:], Y[200:])
    assert found["rmse"] < 0.4 * np.std(RidgeCV().fit(X[:80], Y[:80]).predict(X[200:]) - Y[200:])
    assert found["coverage"] >= 0.9 and 0.6 < model.expected_error_ / found["rmse"] < 2
    assert model.feature_importances_[:2].sum() > 0.95 and model.candidates_.candidate[0] == "table on columns"
    assert model.candidates_.weight.sum() == pytest.approx(1)


def test_a_far_row_gets_a_bounded_mean_and_a_wide_interval(model):
    mean, std = model.predict(1e4 * X[:5], return_std=True)
    assert np.all(np.abs(mean) < 2 * np.abs(Y).max()) and np.all(std > Y.std() / 2)


def test_the_file_and_the_figure_hold_the_choice(model, tmp_path):
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_interval(X[:9]), model.predict_interval(X[:9]))
    pd.testing.assert_frame_equal(loaded.candidates_, model.candidates_)
    scores, _, columns = plots.model_choice(loaded).axes
    assert {label.get_text() for label in scores.get_yticklabels()} == set(model.candidates_.candidate)
    assert columns.get_yticklabels()[0].get_text() in ("column 0", "column 1")


def test_held_out_predictions_are_those_of_a_peer_that_never_saw_the_labels(x64):
    x, y, held = X[:20], np.column_stack([Y[:20], X[:20, 2]]), np.arange(1, 20, 4)
    likelihood = gp.likelihoods.LeastSquares(np.log(0.2))
    K = inference.Prior(gp.kernels.Amplified(gp.kernels.Gaussian(0.0, np.log(4.0)), np.log(2.0))(x))
    peer = GaussianProcessRegressor(2 * kernels.RBF(2.0), alpha=0.2, optimizer=None)
    mean, std = peer.fit(np.delete(x, held, 0), np.delete(y, held, 0)).predict(x[held], return_std=True)
    found = inference.predict_labels(likelihood, K, y, ~np.isin(np.arange(20), held))
    np.testing.assert_allclose(np.array(found)[:, held], [mean, std**2], atol=1e-6)
    evidence = inference.infer(likelihood, K, y, None)[1].log_evidence
    assert evidence == pytest.approx(peer.fit(x, y).log_marginal_likelihood_value_)


def test_independent_errors_are_weighted_by_their_precision():
    means = RNG.normal(size=(2, 4000, 1)) * np.array([1, 2])[:, None, None]
    np.testing.assert_allclose(stack(means, np.zeros((4000, 1)), 30), [0.8, 0.2], atol=0.03)


def test_imputation_is_the_conditional_of_the_dense_normal():
    L, noise, row = RNG.normal(size=(4, 2)), np.array([0.1, 0.2, 0.3, 0.4]), np.array([[np.nan, 1.0, -1.0, 0.5]])
    factors, C = Factors(np.zeros(4), np.ones(4), L, noise, np.full(4, -99), np.full(4, 99)), L @ L.T + np.diag(noise)
    gain = np.linalg.solve(C[1:, 1:], C[1:, 0])
    np.testing.assert_allclose(factors.fill(row)[0], [gain @ row[0, 1:], 1, -1, 0.5])
    assert factors.fill(np.repeat(row, 3000, 0), RNG.normal(size=(3000, 6)))[:, 0].var() == pytest.approx(
        C[0, 0] - gain @ C[1:, 0], rel=0.1
    )


@pytest.mark.slow
def test_wild_targets_are_named_and_left_out():
    y = np.where(np.arange(80) == 7, 999, np.where(np.arange(80) == 9, -1e9, Y[:80]))
    with pytest.warns(UserWarning, match=r"row 7 \(999\), row 9"):
        found = AutoGPRegressor(candidates=CHEAP).fit(X[:80], y).score(X[200:], Y[200:])
    assert found > AutoGPRegressor(candidates=CHEAP).fit(X[:80], Y[:80]).score(X[200:], Y[200:]) - 0.05


def test_a_table_with_text_dates_and_gaps():
    table = pd.DataFrame(
        {"a": X[:, 1], "twin": X[:, 1] + 0.05 * X[:, 2], "site": np.where(X[:, 0] > 0, "east", "west")}
    )
    table["day"], table["id"] = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 3], "D"),
        [f"s{i}" for i in range(600)],
    )
    y = X[:, 1] + 3 * (X[:, 0] > 0) + 0.1 * X[:, 4]
    table.loc[::7, "a"], table.loc[::40, "site"] = np.nan, None
    table["twin"] = table.twin.astype(object).mask(table.index == 3, "n.d.")
    with pytest.raises(ValueError, match="'lost' is no number"):
        AutoGPRegressor().fit(table[:80].assign(twin=table.twin.mask(table.index == 5, "lost")), y[:80])
    model = AutoGPRegressor(candidates=CHEAP).fit(table[:80], y[:80], X_unlabeled=table[80:200])
    mean, std = model.predict(table[200:], return_std=True)
    known = table.site[200:].notna().to_numpy()
    assert np.std((mean - y[200:])[known]) < 0.3 and std[~known].mean() > 2 * std[known].mean()
    assert model.feature_importances_.argmax() == 2 and model.feature_importances_[4] == 0
    with pytest.warns(UserWarning, match="'south' is not among"):
        model.predict(table[200:203].assign(site="south"))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table.iloc[:, ::-1])


def test_the_error_to_expect_is_that_for_a_new_group():
    groups = np.arange(80) // 4
    x, y = X[groups] + 0.01 * X[:80], Y[100 + groups]
    with pytest.warns(UserWarning, match="no better than a constant"):
        assert AutoGPRegressor(candidates=CHEAP).fit(x, y, groups=groups).expected_error_ > 0.8 * y.std()


@pytest.mark.slow
def test_sparse_counts_give_calibrated_classes_and_the_result_of_dense_ones():
    y = np.arange(900) % 3
    counts = RNG.poisson(0.05 * RNG.gamma(1, size=(3, 150))[y])
    sparse, dense = (
        AutoGPClassifier("low").fit(x[:90], y[:90], X_unlabeled=x[90:300])
        for x in (scipy.sparse.csr_array(counts), counts)
    )
    found = metrics.evaluate(sparse, counts[300:], y[300:])
    assert found["error"] < 0.3 and found["calibration_error"] < 0.1
    np.testing.assert_allclose(sparse.predict_proba(counts[:9]), dense.predict_proba(counts[:9]), atol=1e-6)


def test_a_view_of_the_users_own_wins_where_it_is_right(tmp_path):
    def product(sample):
        return jax.tree_util.Partial(lambda x: jnp.prod(x, axis=1, keepdims=True))

    model = AutoGPRegressor(candidates=[*CHEAP, auto.Candidate(product, "linear")]).fit(X[:80], X[:80].prod(axis=1))
    assert model.candidates_.candidate[0] == "linear on product" and model.candidates_.weight[0] > 0.85
    with pytest.raises(TypeError, match="holds no code"):
        save(model, tmp_path / "m")
    with pytest.raises(ValueError, match="no view 'rank'"):
        AutoGPRegressor(candidates=[auto.Candidate("rank")]).fit(X, Y)


@pytest.mark.slow
def test_many_labels_are_screened_and_then_all_used(monkeypatch):
    monkeypatch.setattr("drbm_gp.auto.fitting._LABELS_TO_SCREEN_ON", 80)
    monkeypatch.setattr("drbm_gp.auto.fitting._MOST_EXACT", 100)
    monkeypatch.setattr("drbm_gp.auto.fitting._INDUCING", 150)
    model = AutoGPRegressor(candidates=CHEAP).fit(X[:400, :2], Y[:400])
    assert model.candidates_.labels[0] == 400 and model.score(X[400:, :2], Y[400:]) > 0.97
    assert all(len(member.basis) <= 150 for member in model.fitted_.members)


@pytest.mark.slow
def test_high_effort_fine_tunes_a_network(tmp_path):
    deep = [candidate for candidate in auto.CANDIDATES if candidate.view == "network"]
    model = AutoGPClassifier("high", candidates=deep).fit(X[:60], Y[:60] > 0, X_unlabeled=X[60:200])
    assert "gaussian on network, fine-tuned" in set(model.candidates_.candidate)
    save(model, tmp_path / "m")
    assert load(tmp_path / "m").score(X[200:], Y[200:] > 0) > 0.7
