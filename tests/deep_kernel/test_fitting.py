import jax
import numpy as np
import pytest
import scipy.sparse
from jax.tree_util import Partial

from drbm_gp import deep_kernel, gp, load, rbm, save
from drbm_gp.deep_kernel import DeepKernel, Recipe
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier, metrics
from tests import tiny

KEY, (X, Y), TEST = jax.random.key(0), tiny.curve(60), tiny.curve(500, seed=1)
BITS, CLASSES = tiny.prototypes(60, flip=0.2)
LINEAR = DeepKernel(Partial(lambda W, x: x @ W, np.eye(3, dtype=np.float32)))
SHORT = Recipe(fine_tune_steps=60, fine_tune_rate=0.03, validation_fraction=0.5)


def scores(fitted):
    mean, variance = jax.jit(deep_kernel.predict)(fitted, TEST[0])
    return metrics.regression(100 + 7 * TEST[1], mean, np.sqrt(variance))


@pytest.mark.slow
def test_halving_finishes_the_best_of_the_full_grid(x64):
    recipe = SHORT._replace(fine_tune_steps=640)
    trials = [(LINEAR, recipe._replace(fine_tune_rate=rate)) for rate in np.geomspace(1e-7, 1e-3, 8)]
    full, halved = (deep_kernel.sweep(KEY, trials, X, Y, halving=halving) for halving in (False, True))
    best = np.argmin([report.loss for _, report in full])
    assert halved[best][1].loss == pytest.approx(full[best][1].loss, rel=1e-3)
    assert [outcome.trained for outcome in halved if isinstance(outcome, deep_kernel.Dropped)] == [0.2] * 6
    with pytest.raises(ValueError, match="validation_fraction"):
        deep_kernel.sweep(KEY, [(LINEAR, Recipe(validation_fraction=0))], X, Y, halving=True)


@pytest.mark.slow
def test_any_network_is_stopped_calibrated_swept_and_resumed(x64, tmp_path):
    trials = [(LINEAR, SHORT._replace(fine_tune_rate=rate)) for rate in (1e-5, 0.03, 1e4)]
    still, tuned, diverged = deep_kernel.sweep(KEY, trials, X, 100 + 7 * Y)
    assert isinstance(diverged, FloatingPointError) and tuned[1].loss < still[1].loss / 2
    assert scores(tuned[0])["rmse"] < min(1.1, scores(still[0])["rmse"] / 2) and scores(tuned[0])["coverage"] > 0.9
    for _ in range(2):
        alone = deep_kernel.fit(KEY, LINEAR, X, 100 + 7 * Y, SHORT, checkpoint_dir=tmp_path)
        assert scores(alone[0]) == pytest.approx(scores(tuned[0]), rel=0.01)
    with pytest.raises(ValueError, match="y differs"):
        deep_kernel.fit(KEY, LINEAR, X, Y, SHORT, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="models differs"):
        deep_kernel.fit(
            KEY, LINEAR._replace(kernel=gp.kernels.Matern52()), X, 100 + 7 * Y, SHORT, checkpoint_dir=tmp_path
        )


def test_a_stack_keeps_its_units_and_a_loss_on_fitted_labels_cannot_win(x64):
    stack = rbm.Stack((tiny.random_rbm(),), rbm.Gaussian(tiny.SIGMA))
    fitted, report = deep_kernel.fit(KEY, DeepKernel(stack), scipy.sparse.coo_array(X), Y, deep_kernel.PAPER)
    assert report.loss == np.inf and not np.allclose(fitted.model.network.layers[0].W, stack.layers[0].W)
    np.testing.assert_array_equal(fitted.model.network.units.sigma, tiny.SIGMA)


def test_an_estimator_is_the_method_on_scaled_rows(x64):
    model = GPRegressor(kernel="matern52").fit(X, Y)
    fitted, report = deep_kernel.fit(KEY, DeepKernel(kernel=gp.kernels.Matern52()), (X - X.mean(0)) / X.std(0), Y)
    mean, variance = deep_kernel.predict(fitted, (TEST[0] - X.mean(0)) / X.std(0))
    tiny.assert_trees_close(model.predict(TEST[0], True), (mean, np.sqrt(variance)), atol=1e-6)
    assert report.log_evidence == pytest.approx(model.log_evidence_)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (gp.likelihoods.Bernoulli(), Y > 0, "only -1 and 1"),
        (gp.likelihoods.Gaussian(), Y[:, None], "must be a vector"),
        (gp.likelihoods.Gaussian(), Y[1:], "for each row"),
        (gp.likelihoods.Gaussian(), Y * np.nan, "finite"),
    ],
)
def test_wrong_targets_are_refused(likelihood, y, message):
    with pytest.raises(ValueError, match=message):
        deep_kernel.fit(KEY, DeepKernel(likelihood=likelihood), X, y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_trend_with_a_season_is_extrapolated():
    t = np.linspace(0, 13, 130)[:, None]
    y = 0.5 * t[:, 0] + np.sin(2 * np.pi * t[:, 0] / 1.3) ** 3 + 0.05 * np.random.default_rng(0).normal(size=130)
    assert metrics.evaluate(GPRegressor(kernel="linear+periodic").fit(t[:90], y[:90]), t[90:], y[90:])["rmse"] < 0.08


def test_a_week_is_found_in_years_of_days():
    t = np.arange(2100.0)[:, None]
    start = deep_kernel.init(DeepKernel(kernel=gp.kernels.Periodic()), t, 1.0 * (t[:, 0] % 7 > 4))
    np.testing.assert_allclose(np.exp(start.kernel.log_period), 7, rtol=3e-4)


@pytest.mark.parametrize(
    "model",
    [
        GPRegressor(kernel="linear*matern12+matern32", ard=True, max_iter=5),
        GPRegressor(kernel=gp.kernels.Matern52(log_beta=np.zeros(12)), n_inducing=20),
        GPClassifier(kernel="tanimoto"),
        GPClassifier(DBN((8,), epochs=100), kernel="matern52", fine_tune_steps=10, validation_fraction=0.5),
    ],
    ids=["sum with ARD", "object", "tanimoto", "fine-tuned"],
)
@pytest.mark.slow
def test_every_kernel_learns_and_survives_a_file(model, tmp_path):
    def target(x):
        return x[:, ::3].sum(axis=1) if isinstance(model, GPRegressor) else x[:, ::3].sum(axis=1) > 2

    y = target(BITS)
    save(model.fit(BITS, y), tmp_path / "model")
    loaded, x_test = load(tmp_path / "model"), tiny.prototypes(200, seed=1)[0]
    assert loaded.score(x_test, target(x_test)) == model.score(x_test, target(x_test)) > 0.8
    assert repr(loaded.recipe_) == repr(model.recipe_)


def test_a_kernel_that_is_given_whole_is_kept_without_iterations_and_ones_own_is_not_saved(tmp_path):
    class Own(gp.kernels.Gaussian): ...

    model = GPRegressor(kernel=Own(np.log(3.0), np.log(0.2)), max_iter=0).fit(X, Y)
    np.testing.assert_allclose(np.exp(jax.tree.leaves(model.hyperparameters_.kernel)), [3, 0.2])
    with pytest.raises(TypeError, match="not a Own"):
        save(model, tmp_path / "model")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("cls", "own", "by_hand"),
    [
        (DBN, {"hidden_sizes": (4,), "epochs": 3}, {"optimizer": "momentum", "anneal": 0, "sparsity": 0}),
        (
            RBMClassifier,
            {"n_hidden": 4, "epochs": 2, "dropout": 0.2},
            {"optimizer": "sgd", "batch_size": 1, "anneal": 0, "adversarial": 0, "averaging": 0, "hidden_bias": 0},
        ),
        *(
            (
                cls,
                {"network": DBN((4,), epochs=3).fit(BITS), "max_iter": 2},
                {"validation_fraction": 0, "fine_tune_batch_size": None, "fine_tune_steps": 40}
                | ({"adapt_targets": False} if cls is GPRegressor else {}),
            )
            for cls in (GPRegressor, GPClassifier)
        ),
    ],
)
def test_the_papers_recipe_sets_what_was_left_alone_and_any_recipe_repeats_its_fit(cls, own, by_hand):
    def output(settings):
        model = cls(**settings).fit(BITS, CLASSES % 2)
        return model, next(getattr(model, n) for n in ("predict_proba", "predict", "transform") if hasattr(model, n))(
            BITS
        )

    paper, expected = output(own | {"recipe": "paper"})
    assert by_hand.items() <= paper.recipe_.items()
    for settings in (own | by_hand, own | paper.recipe_):
        np.testing.assert_array_equal(output(settings)[1], expected)


def test_a_network_that_the_gp_trains_takes_its_recipe():
    model = GPRegressor(DBN((4,), epochs=3), fine_tune=False, recipe="paper").fit(X, Y)
    assert model.network_.recipe_.optimizer == "momentum" and model.network.recipe == "auto"
