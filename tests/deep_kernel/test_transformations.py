"""`deep_kernel.fit` under `jit` and `vmap` gives what separate fits on the host give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.tree_util import Partial

from drbm_gp import deep_kernel, gp, load, save
from drbm_gp.deep_kernel import DeepKernel, Recipe
from tests import tiny

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore:on held-out labels")]
KEY, (X, Y), NEW = jax.random.key(0), tiny.curve(64), tiny.curve(20, seed=1)[0]
SIGNS = np.sign(Y - np.median(Y))
THREE = gp.likelihoods.signs(np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3])), 3)
LINEAR = Partial(lambda W, x: x @ W, np.eye(3, dtype=np.float32))
TUNED = Recipe(fine_tune_steps=20, fine_tune_rate=0.03, validation_fraction=0.5)
MASKS = np.arange(64) < np.array([[56], [64]])


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "y", "recipe", "groups"),
    [
        pytest.param(DeepKernel(), Y, Recipe(), None, id="numbers"),
        slow(DeepKernel(), np.exp(2 * Y), Recipe(ard=True), None, id="ARD and a warp"),
        slow(DeepKernel(likelihood=gp.likelihoods.Bernoulli()), SIGNS, Recipe(), None, id="two classes"),
        slow(DeepKernel(likelihood=gp.likelihoods.OneAgainstRest()), THREE, Recipe(), None, id="three classes"),
        slow(DeepKernel(), Y, Recipe(n_inducing=16), np.arange(64) // 4, id="inducing points and groups"),
        slow(DeepKernel(LINEAR), Y, TUNED, None, id="fine-tuned"),
    ],
)
def test_a_mask_under_vmap_is_a_fit_to_those_rows_alone(model, y, recipe, groups):
    """The rows that the first mask hides hold NaN."""

    def predicted(x, y, known):
        fitted, report = deep_kernel.fit(KEY, model, x, y, recipe, known=known, groups=groups)
        return deep_kernel.predict(fitted, NEW), report.log_evidence, report.loss

    xs, ys = (np.stack([np.where(known, part.T, np.nan).T for known in MASKS]) for part in (X, y))
    together = jax.jit(jax.vmap(predicted))(xs, ys, MASKS)
    for i, rows in enumerate(MASKS.sum(axis=1)):
        fitted, report = deep_kernel.fit(
            KEY, model, X[:rows], y[:rows], recipe, groups=None if groups is None else groups[:rows]
        )
        alone = deep_kernel.predict(fitted, NEW), report.log_evidence, report.loss
        tiny.assert_trees_close(jax.tree.map(lambda part, i=i: part[i], together), alone, atol=2e-3, rtol=2e-3)


@pytest.mark.slow
def test_settings_and_keys_are_swept_and_a_divergence_is_only_reported():
    def report_of(key, rate):
        return deep_kernel.fit(key, DeepKernel(LINEAR), X, Y, TUNED._replace(fine_tune_rate=rate))[1]

    keys, rates = jax.random.split(KEY, 3), np.array([1e-6, 0.03, 1e4])
    reports = jax.jit(jax.vmap(report_of))(keys, rates)
    assert reports.diverged.tolist() == [False, False, True] and reports.loss[1] < reports.loss[0] / 2
    assert reports.loss[1] == pytest.approx(report_of(keys[1], 0.03).loss, rel=1e-3)


@pytest.mark.slow
def test_a_model_that_leaves_a_trace_can_be_saved_and_updated(tmp_path):
    traced = jax.jit(lambda known: deep_kernel.fit(KEY, DeepKernel(), X, Y, known=known)[0])(MASKS[0])
    eager = deep_kernel.fit(KEY, DeepKernel(), X[:56], Y[:56])[0]
    save(traced, tmp_path / "model")
    found, expected = (deep_kernel.update(model, X[56:], Y[56:]) for model in (load(tmp_path / "model"), eager))
    tiny.assert_trees_close(deep_kernel.predict(found, NEW), deep_kernel.predict(expected, NEW), atol=1e-4)


@pytest.mark.slow
def test_a_traced_flax_network_keeps_its_statistics():
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, use_running_average=True, rngs=rngs))
    fitted, report = jax.jit(lambda network: deep_kernel.fit(KEY, DeepKernel(network), X, Y, TUNED))(network)
    linear, norm = fitted.model.network.module.layers
    assert report.steps > 0 and not np.allclose(linear.kernel[...], network.layers[0].kernel[...])
    np.testing.assert_array_equal([norm.mean[...], norm.var[...]], [np.zeros(4), np.ones(4)])


def test_rows_that_look_like_scans_of_a_few_samples_are_all_labels():
    x, y = np.repeat(X[:16], 4, axis=0) + 1e-3 * X, np.repeat(Y[:16], 4)
    assert len(deep_kernel.fit(KEY, DeepKernel(), x, y)[0].basis) == 64


def test_what_only_the_host_can_do_is_refused_under_a_trace(tmp_path):
    with pytest.raises(ValueError, match="for the host"):
        jax.jit(lambda: deep_kernel.fit(KEY, DeepKernel(), X, Y, checkpoint_dir=tmp_path))()
    with pytest.raises(ValueError, match="True or False for each"):
        jax.jit(lambda known: deep_kernel.fit(KEY, DeepKernel(), X, Y, known=known))(jnp.arange(5))
