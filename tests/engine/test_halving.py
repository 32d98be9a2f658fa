"""Gradient descent on a parabola has a closed form: after n steps at rate r, a share (1 − r)ⁿ of the way is left."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from drbm_gp.engine import Job, halving, optimizers, plans
from drbm_gp.engine.job import Execution
from drbm_gp.engine.resident import Resident
from drbm_gp.storage.checkpoints import Stage

X = np.ones((2, 1), np.float32)
RATES = np.random.default_rng(0).permutation(np.linspace(0.002, 0.064, 32)).tolist()


def toward_one(key, params, carry, batch):
    error = params - batch.weights @ batch.data
    return error, carry, jnp.sum(error**2)


def job(rate, epochs=32, start=0.0, **options):
    optimizer = Partial(optimizers.sgd, rate, 0.0, 0.0, 1e6)
    return Job(jax.random.key(0), np.full(1, start, np.float32), toward_one, optimizer, (X,), epochs, **options)


def descend(*given, **options):
    result = yield job(*given, **options)
    return math.nan if result.diverged else float(result.params[0])


def race(start, count, score=float, folder=None, halves=True):
    """For each trial, the share of its epochs that it last had and where it ended."""
    found = {}

    def judge(i, position, trained):
        found[i] = trained, position
        return score(position)

    halving.run_trials(start, count, judge, halving=halves, checkpoints=plans.checkpoints(folder, {}, {}))
    return np.array([found[i] for i in range(count)])


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(halving, "_FEWEST_STEPS", 1)


@pytest.fixture
def epochs(monkeypatch):
    """The epochs of each call to the device, over all the trials that it holds."""
    counts, train = [], Resident.train
    monkeypatch.setattr(Resident, "train", lambda run, at, n: counts.append(n * len(run._trials)) or train(run, at, n))
    return counts


def test_the_best_quarter_goes_on_in_one_program_and_a_fifth_of_the_work(epochs, compilations):
    def nearness(position):
        return -abs(position - 0.1)  # So that each round has other leaders.

    lengths, left = np.zeros(32), np.arange(32)
    for length, kept in [(2, 8), (8, 2), (32, 0)]:
        lengths[left] = length
        left = sorted(left, key=lambda i: -nearness(1 - (1 - RATES[i]) ** length))[:kept]
    trained, positions = race(lambda i: descend(RATES[i]), 32, nearness).T
    np.testing.assert_array_equal(trained, lengths / 32)
    np.testing.assert_allclose(positions, 1 - (1 - np.array(RATES)) ** lengths, rtol=1e-4)
    assert sum(epochs) == 32 * 2 + 8 * 8 + 2 * 32 and compilations.count("jit(epochs)") == 1


def test_an_odd_trial_needs_no_program_of_its_own(compilations):
    race(lambda i: descend(RATES[i]), 8)
    compilations.clear()
    assert sorted(race(lambda i: descend(RATES[i]), 9)[:, 0]) == [0.25] * 7 + [1] * 2
    assert compilations == []


@pytest.mark.parametrize(("count", "halves"), [(7, True), (8, False)])
def test_a_few_trials_or_a_full_grid_all_finish(count, halves):
    assert race(lambda i: descend(RATES[i]), count, halves=halves)[:, 0].tolist() == [1] * count


def test_a_job_that_all_trials_have_is_trained_once_and_in_full(epochs):
    def plan(i):
        return (yield from descend(RATES[i], start=(yield from descend(0.01, epochs=50))))

    trained, positions = race(plan, 8).T
    np.testing.assert_allclose(1 - positions, 0.99**50 * (1 - np.array(RATES[:8])) ** (32 * trained), rtol=1e-4)
    assert sum(epochs) == 50 + 8 * 8 + 2 * 32


def test_a_job_that_stops_before_its_schedule_ends_gets_a_share_of_the_schedule(epochs):
    race(lambda i: descend(RATES[i], epochs=12, execution=Execution(scheduled=32)), 8)
    assert sum(epochs) == 8 * 8 + 2 * 12


@pytest.mark.parametrize(("steps", "shares"), [(16, [0.25] * 12 + [1] * 4), (7, [1] * 16)])
def test_no_trial_is_judged_on_a_few_steps(steps, shares, monkeypatch):
    monkeypatch.undo()
    assert sorted(race(lambda i: descend(RATES[i] / 10, steps=steps), 16)[:, 0]) == shares


def test_a_trial_with_nothing_to_cut_runs_once_and_takes_no_place():
    started = []

    def plan(i):
        started.append(i)
        return 2.0 if i < 4 else (yield from descend(0.01 * i))

    assert race(plan, 8)[:, 0].tolist() == [1, 1, 1, 1, 0.25, 0.25, 1, 1]
    assert started == [*range(8), 6, 7]


def test_the_next_best_go_on_if_the_leaders_diverge_late():
    rates = [-0.2, -0.3, *(0.01 * i for i in range(1, 7))]
    trained, positions = race(lambda i: descend(rates[i], limit=100), 8, abs).T
    assert np.isnan(positions[:2]).all() and trained[2:].tolist() == [0.25] * 4 + [1] * 2


def test_only_finished_trials_warn():
    def plan(i):
        position = yield from descend(0.01 * (i + 1))
        warnings.warn(f"trial {i}", stacklevel=1)
        return position

    with pytest.warns(UserWarning) as caught:
        race(plan, 8)
    assert [str(warning.message) for warning in caught] == ["trial 6", "trial 7"]


@pytest.mark.parametrize("saves", [3, 17, 27])
def test_a_sweep_that_is_killed_in_any_round_ends_the_same(saves, tmp_path, monkeypatch, epochs):
    def sweep(**options):
        return race(lambda i: descend(RATES[i]), 16, **options)

    whole, save, left = sweep(), Stage.save, iter(range(saves, -99, -1))
    work = sum(epochs)

    def save_or_die(stage, content):
        save(stage, content)
        if next(left) == 0:
            raise KeyboardInterrupt

    epochs.clear()
    monkeypatch.setattr(Stage, "due", lambda stage: True)
    monkeypatch.setattr(Stage, "save", save_or_die)
    with pytest.raises(KeyboardInterrupt):
        sweep(folder=tmp_path)
    np.testing.assert_array_equal(sweep(folder=tmp_path), whole)
    assert sum(epochs) == work


def test_a_resumed_sweep_keeps_its_choices(tmp_path):
    first = race(lambda i: descend(RATES[i]), 8, folder=tmp_path)
    np.testing.assert_array_equal(race(lambda i: descend(RATES[i]), 8, np.negative, tmp_path), first)
    with pytest.raises(ValueError, match="with halving"):
        race(lambda i: descend(RATES[i]), 8, folder=tmp_path, halves=False)


def test_the_checkpoint_of_a_full_grid_goes_on_as_one(tmp_path, epochs):
    grid = plans.run_together([descend(rate) for rate in RATES[:8]], plans.checkpoints(tmp_path, {}, {}))
    epochs.clear()
    assert race(lambda i: descend(RATES[i]), 8, folder=tmp_path).tolist() == [[1, position] for position in grid]
    assert epochs == []
