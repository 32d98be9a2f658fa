"""What a fit costs in compilations, transfers and collectives, counted and never timed."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.tree_util import Partial

from drbm_gp.auto import Candidate
from drbm_gp.data import rules
from drbm_gp.engine import Job, Loss, memory, optimizers, train, train_many
from drbm_gp.engine.placement import Placement
from drbm_gp.estimators import DBN, AutoGPRegressor, GPClassifier, GPRegressor, RBMClassifier, sweep
from tests import tiny

X, Y = tiny.curve(200)
BITS, CLASSES = tiny.prototypes(100, flip=0.2)


@pytest.fixture
def trials(monkeypatch):
    """How many trials each run of the loop had."""
    counts, choose = [], Placement.choose
    monkeypatch.setattr(Placement, "choose", lambda n, *rest: counts.append(n) or choose(n, *rest))
    return counts


@pytest.mark.parametrize(("model", "y"), [(GPRegressor(), Y), (GPClassifier(max_iter=3), Y > 0)])
def test_nearby_sizes_share_their_programs(model, y, compilations):
    def use(n):
        model.fit(X[:n], y[:n]).update(X[n : n + 2], y[n : n + 2]).predict(X[n:])
        model.suggest(X[n - 20 :], 3)

    use(100)
    compilations.clear()
    use(107)
    assert compilations == []


@pytest.mark.slow
def test_a_table_kernel_that_is_fitted_again_compiles_nothing(compilations):
    for n in 40, 44:
        compilations.clear()
        model = AutoGPRegressor(candidates=[Candidate("columns", "table")]).fit(X[:n], Y[:n])
        model.suggest(X, 2, "maximize")
    assert compilations == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GPRegressor(ard=True, max_iter=3), Y),
        (GPRegressor(likelihood="student_t", max_iter=0), Y),
        (GPClassifier(max_iter=0), np.digitize(Y, [-0.5, 0.5])),
    ],
)
def test_padding_changes_no_result(model, y, monkeypatch):
    def outcome():
        model.fit(X[:30], y[:30])
        return model.log_evidence_, model.posterior_, getattr(model, "predict_proba", model.predict)(X[30:35])

    with_padding = outcome()
    monkeypatch.setattr(memory, "_LARGEST_PADDED", 0)
    tiny.assert_trees_close(outcome(), with_padding, atol=2e-3 if isinstance(model, GPClassifier) else 1e-5)


def test_padded_mini_batches_change_no_network(monkeypatch):
    model = DBN((5,), epochs=5, mean_field=False)
    padded = model.fit(BITS[:37]).transform(BITS)
    np.testing.assert_allclose(model.set_params(batch_size=37).fit(BITS[:37]).transform(BITS), padded, atol=1e-5)


def test_thousands_of_short_epochs_take_few_reads(monkeypatch):
    reads, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: reads.append(1) or get(tree))
    assert sum(map(len, DBN((4, 4, 4)).fit(BITS).history_)) == 4500
    assert len(reads) <= 50


def test_a_fitted_gp_stays_on_the_device_until_it_changes(monkeypatch):
    model, sent, put = GPRegressor(max_iter=0).fit(X[:30], Y[:30]), [], jax.device_put
    before = model.predict(X[30:33])
    monkeypatch.setattr(jax, "device_put", lambda tree: sent.extend(jax.tree.leaves(tree)) or put(tree))
    model.predict(X[30:33])
    assert all(isinstance(leaf, jax.Array) for leaf in sent)
    assert np.abs(model.update(X[30:33], before + 1).predict(X[30:33]) - before).min() > 0.1


def test_resident_data_follows_the_memory_of_the_device(monkeypatch):
    monkeypatch.setattr(memory, "_device_bytes", lambda: 80 << 30)
    assert memory.resident_bytes() == 20 << 30


def distance(aim, params):
    return abs(params - aim)


def noisy(key, params, batch):
    return batch.weights @ (batch.data[:, 0] + jax.random.normal(key) - params) ** 2


def test_jobs_with_other_keys_and_data_share_a_run_and_equal_lone_ones(trials):
    first = Job(jax.random.key(0), np.float32(0), Loss(noisy), Partial(optimizers.sgd, 0.1, 0.0, 0.0, 1e6), (), 4, 5)
    jobs = [
        dataclasses.replace(
            first,
            key=jax.random.key(i),
            sources=(X[i // 2 : 20],),
            validate=Partial(distance, i / 9),
        )
        for i in range(3)
    ]
    together = train_many(jobs)
    assert trials == [3]
    tiny.assert_trees_close(together, list(map(train, jobs)), atol=1e-6)


@pytest.mark.slow
def test_seeds_share_a_run_and_so_do_folds(trials):
    model = RBMClassifier(4, epochs=3)
    found = sweep(model, {"random_state": [0, 1], "alpha": [0.01, 0.1]}, BITS, CLASSES, X_val=BITS, y_val=CLASSES)
    assert trials == [4]
    alone = model.set_params(**found.best_settings).fit(BITS, CLASSES, X_val=BITS, y_val=CLASSES)
    tiny.assert_trees_close(found.best_estimator.params_, alone.params_, atol=1e-5)
    trials.clear()
    GPRegressor(DBN((4,), epochs=1), fine_tune_steps=10).fit(X[:43], Y[:43])
    assert trials == [1, 5, 1]


@pytest.mark.slow
def test_bfloat16_products_give_nearly_the_same_model_in_float32():
    exact, rounded = (RBMClassifier(6, epochs=20, bfloat16=b).fit(BITS, CLASSES).params_.W for b in (False, True))
    assert rounded.dtype == np.float32 and 0 < np.abs(exact - rounded).max() < 0.1 * np.abs(exact).max()


COLLECTIVES = r"""
import re, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from drbm_gp.engine import resident
from drbm_gp.estimators import DBN
compiled = resident.compiled
def showing(*given, **options):
    def call(*arguments):
        text = compiled(*given, **options).lower(*arguments).compile().as_text()
        for name, rest in re.findall(r" (all-[a-z-]+|collective-permute|reduce-scatter)\((.*)", text):
            print(name, "step" if rest.count("while/body") > 2 else "epoch")
        return compiled(*given, **options)(*arguments)
    return call
resident.compiled = showing
DBN((10,), epochs=1).fit(np.random.default_rng(0).integers(2, size=(200, 20)))
"""


@pytest.mark.slow
def test_a_data_parallel_step_has_one_all_reduce(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = subprocess.run([sys.executable, "-c", COLLECTIVES], capture_output=True, text=True)
    assert [line for line in done.stdout.splitlines() if line != "all-reduce epoch"] == ["all-reduce step"], done.stderr


def test_a_sweep_finds_its_margins_once(monkeypatch):
    calls, margins = [], rules.margins
    monkeypatch.setattr(rules, "margins", lambda *given: calls.append(1) or margins(*given))
    model = RBMClassifier(n_hidden=4, epochs=1, kind_of_data="images")
    sweep(model, {"learning_rate": [0.01, 0.03]}, BITS, CLASSES)
    assert len(calls) == 1
