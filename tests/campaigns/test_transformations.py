"""What a search knows of its runs, and `campaigns.propose` on the host and under `jit` and `vmap`."""

import functools
import pathlib

import jax
import numpy as np
import pandas as pd
import pytest

from drbm_gp import auto, campaigns, deep_kernel, load
from drbm_gp.campaigns.runs import without_lines
from drbm_gp.estimators import GPRegressor, _campaign

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPACE = campaigns.Space.of({"a": (0.0, 1.0), "b": (0, 20), "solvent": ["DMF", "THF"]})
X = SPACE.rows(np.random.default_rng(0).random((40, 3)))


def views():
    return auto.learn_views(X, "low", categorical=[2])


def hill(x, top):
    return x[:, 2] - 4 * (x[:, 0] - top) ** 2 - ((x[:, 1] - 12) / 10) ** 2


@pytest.mark.slow
def test_campaigns_under_vmap_find_what_each_finds_alone_and_ignore_the_padding():
    """Runs fail beyond a = 0.7 in the second campaign, whose top lies there."""
    is_done, tops = np.arange(40) < 32, np.array([0.3, 0.9])
    failed = np.stack([np.zeros(40, bool), is_done & (X[:, 0] > 0.7)])
    padded, own = np.where(is_done[:, None], X, np.nan), views()

    def batch(top, failed):
        known = is_done & ~failed
        fitted, _ = auto.fit(jax.random.key(0), own, X, hill(X, top), known=known)
        return campaigns.propose(fitted, SPACE, padded, 3, known=known, failed=failed)

    with jax.enable_x64(True):
        together = np.asarray(jax.jit(jax.vmap(batch))(tops, failed))
        alone = np.stack(list(map(batch, tops, failed)))
    for found in together, alone:
        np.testing.assert_allclose(found[0, 0], [0.3, 12, 1], atol=0.03)
        assert 0.55 < found[1, 0, 0] < 0.8 and found[1, :, 0].max() < 0.8
        assert not (found[..., 1:] % 1).any() and all(len(np.unique(rows, axis=0)) == 3 for rows in found)
    np.testing.assert_allclose(together[:, 0], alone[:, 0], atol=0.05)


@pytest.mark.parametrize(("limit", "on_front"), [(0.5, [[3, 3], [2, 1], [1, 0]]), (-9, [])])
def test_a_traced_aim_has_the_front_of_the_known_rows_that_keep_the_bound(limit, on_front):
    values = np.array([[3, 3, 0], [1, 2, 0], [9, 0, 1], [np.nan] * 3, [2, 1, 0], [1, 0, 0]], np.float32)
    aim = functools.partial(deep_kernel.aim, None, {0: "maximize", 1: "minimize", 2: ("<", limit)})
    for found in aim(values), jax.jit(aim)(values):
        assert np.array(found.front)[: len(on_front)].tolist() == on_front
        assert np.all(found.front[len(on_front) :] == found.reference)
        np.testing.assert_allclose(found.reference, [0.2, 3.3] if on_front else [-79, 33], rtol=1e-5)


@pytest.mark.slow
def test_lines_leave_a_mixture_unless_they_are_all_of_it():
    fitted, _ = auto.fit(jax.random.key(0), views(), X[:6], np.random.default_rng(0).normal(size=6))
    kernels = [repr(member.model.kernel) for member in fitted.members]
    curved = [i for i, kernel in enumerate(kernels) if "Linear" not in kernel]
    assert 0 < len(curved) < len(kernels)
    np.testing.assert_allclose(without_lines(fitted).weights, fitted.weights[curved] / fitted.weights[curved].sum())
    line = fitted.replace(members=fitted.members[:1], weights=np.ones(1))
    assert "Linear" in kernels[0] and without_lines(line).members == line.members


@pytest.mark.slow
def test_a_traced_batch_repeats_no_run_although_it_rounds_in_another_way():
    space, model = campaigns.Space.of({"a": (0.0, 2.0, 0.1)}), deep_kernel.DeepKernel()
    x = np.array([[0.0], [0.3], [0.6], [0.7], [1.2], [1.4], [2.0]])
    with jax.enable_x64(True):
        fitted, _ = deep_kernel.condition(model, x, -10 * (x[:, 0] - 0.65) ** 2)
        batch = jax.jit(lambda x: campaigns.propose(fitted, space, x, 3, pending=np.array([[0.5]])))(x)
    assert np.abs(np.asarray(batch) - np.r_[x[:, 0], 0.5]).min() > 0.09


@pytest.mark.slow
def test_a_run_that_measured_one_of_two_targets_has_been_tried():
    runs = pd.DataFrame(X[:, :2], columns=["a", "b"])
    y = pd.DataFrame({"p": runs.a, "q": runs.b.where(runs.index < 8)})
    model = GPRegressor().fit(runs, y)
    goals = _campaign.goals_of(model, {"p": "maximize", "q": ("<", 9)})
    with jax.enable_x64(True):
        variance, _ = _campaign.in_pool(model, runs + 0.1, goals, None).aim.misfit(model.encode(runs), 1)
    assert variance.max() < 1e-3


def test_a_model_from_before_runs_were_kept_still_seeks_the_best():
    model = load(pathlib.Path(__file__).parents[1] / "fixtures/v3/gp_regressor.safetensors")
    pool = np.random.default_rng(0).random((20, model.n_features_in_))
    high, low = (model.suggest(pool, 1, goal) for goal in ("maximize", "minimize"))
    assert model.predict(pool[high]) > model.predict(pool[low])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": X[:, :2]}, "has 3 columns"),
        ({"x": X + 2}, "positions in its list"),
        ({"n": -1}, "at least 1"),
        ({"failed": np.zeros(40, int)}, "failed must be True or False"),
        ({"space": campaigns.Space.of({"a": (0, 3)}), "x": [[0], [0], [1]], "n": 3}, "the 2 new conditions"),
    ],
)
def test_what_cannot_be_searched_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        campaigns.propose(None, **{"space": SPACE, "x": X} | given)


def test_a_rule_cannot_be_traced_and_a_category_needs_codes():
    ruled = campaigns.Space.of({"a": (0.0, 1.0)}, lambda table: table.a < 1)
    with pytest.raises(ValueError, match="without one"):
        jax.jit(lambda x: campaigns.propose(None, ruled, x))(X[:, :1])
    with pytest.raises(ValueError, match="must hold the codes"):
        auto.learn_views(X, categorical=[0])
