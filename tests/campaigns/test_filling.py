"""Rules that few random draws meet."""

import numpy as np
import pytest

from drbm_gp.estimators import GPRegressor


def ranges(count):
    return {f"x{j}": (0.0, 1.0) for j in range(count)}


RULES = {
    "a budget": (ranges(10), lambda t: t.sum(axis=1) <= 1),
    "two of five": (ranges(5), lambda t: (t > 0).sum(axis=1) <= 2),
    "three of twelve, within a budget": (ranges(12), lambda t: ((t > 0).sum(axis=1) <= 3) & (t.sum(axis=1) <= 1)),
    "a main ingredient": ({tuple("abcdefgh"): 1}, lambda t: t.a >= 0.9),
    "a sum": (ranges(6), lambda t: np.isclose(t.sum(axis=1), 1, atol=1e-9)),
    "three shares of eight": ({tuple("abcdefgh"): 100}, lambda t: (t > 0).sum(axis=1) <= 3),
}


@pytest.mark.parametrize("name", RULES)
def test_a_narrow_space_gives_as_many_different_runs_as_were_asked_for(name):
    space, rule = RULES[name]
    runs = GPRegressor().propose(space, 48, where=rule)
    assert len(runs.drop_duplicates()) == 48 and np.all(rule(runs)) and (runs.nunique() > 3).all()


def test_the_walk_is_even_within_a_budget():
    runs = GPRegressor().propose(ranges(10), 1000, where=RULES["a budget"][1])
    # Even draws from the simplex are Dirichlet, with an eleventh part for what is not spent.
    np.testing.assert_allclose(runs.mean(), 1 / 11, rtol=0.2)
    np.testing.assert_allclose(runs.std(), np.sqrt(10 / 12) / 11, rtol=0.25)


def test_a_space_is_called_small_only_if_it_is():
    with pytest.warns(UserWarning, match="the space has only 6 "):
        GPRegressor().propose({"a": (1, 3), "b": ["x", "y"]}, 8)
    with pytest.warns(UserWarning, match="the search found only 1 "):
        GPRegressor().propose(ranges(4), 8, where=lambda t: t.sum(axis=1) == 0)


@pytest.mark.slow
def test_the_search_follows_a_rule_to_the_best_that_it_allows():
    space, rule = ranges(5), lambda t: ((t > 0).sum(axis=1) <= 2) & (t.sum(axis=1) <= 1)
    runs = GPRegressor().propose(space, 40, where=rule)
    batch = GPRegressor().fit(runs, runs @ [1, 5, 2, 0, 3]).propose(space, 3, where=rule)
    assert np.all(rule(batch)) and batch.x1[0] > 0.97
