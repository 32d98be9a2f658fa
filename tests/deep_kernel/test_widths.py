"""Columns of zeros let tables share their programs, and change no answer."""

import jax
import numpy as np
import pandas as pd
import pytest

from drbm_gp.auto import Candidate
from drbm_gp.deep_kernel import widths
from drbm_gp.engine import memory
from drbm_gp.estimators import AutoGPRegressor, GPClassifier, GPRegressor
from drbm_gp.gp import kernels
from drbm_gp.gp.graphs import Tabulated
from drbm_gp.gp.sampling import langevin
from tests import tiny

X, Y = tiny.curve(80, columns=5)
SCALES = np.linspace(-1, 1, 5)


class Counting(kernels.Gaussian):
    def __call__(self, x, z=None):
        return super().__call__(x, z) / x.shape[1]


@pytest.mark.parametrize(
    ("kernel", "width"),
    [
        (kernels.Matern52(0.3, SCALES) * kernels.Constant() + kernels.Linear(0.1, SCALES), 8),
        (kernels.Amplified(kernels.Tanimoto()), 8),
        (kernels.Table(log_shares=SCALES, categorical=(1,)), 8),
        (kernels.Graph(Tabulated(np.arange(3.0))), 8),
        (kernels.Gaussian() + kernels.Laplace(), 5),
        (kernels.Columns(kernels.Gaussian(), 1, 3), 5),
        (Counting(), 5),
    ],
)
def test_a_kernel_is_padded_only_if_it_cannot_tell(kernel, width, x64):
    wide, x, z = widths.widened(kernel, X[:4], X[4:7])
    covariances = jax.jit(lambda kernel, x, z: kernel(x, z))
    assert x.shape[1] == z.shape[1] == width
    np.testing.assert_allclose(covariances(wide, x, z), covariances(kernel, X[:4], X[4:7]), atol=1e-12)


def test_padded_coordinates_do_not_change_a_chain():
    def draws(dims, used=None):
        return langevin(jax.random.key(0), lambda u: -((u[-1] - u[-2]) ** 2), np.zeros((3, dims), "f"), 5, used)

    np.testing.assert_allclose(jax.jit(draws, static_argnums=0)(4, np.arange(4) > 1)[..., 2:], draws(2), atol=1e-5)


def test_a_table_of_another_width_compiles_nothing(compilations):
    for rows, columns in (100, 9), (110, 11):
        compilations.clear()
        x, y = tiny.curve(rows + 30, columns=columns)
        model = GPRegressor().fit(x[:rows], y[:rows]).update(x[-2:], y[-2:])
        model.predict(x, return_std=True)
    assert compilations == []


@pytest.mark.slow
def test_an_automatic_fit_of_another_width_compiles_only_its_views(compilations):
    for columns in 5, 7:
        compilations.clear()
        x, y = tiny.curve(60, columns=columns)
        AutoGPRegressor().fit(x, y).predict(x)
    assert set(compilations) <= {"jit(_call)"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GPRegressor(ard=True), Y[:60]),
        (GPRegressor(ard=True, max_iter=3), Y[:30]),
        (GPClassifier(max_iter=3), Y[:60] > 0),
        (AutoGPRegressor(candidates=[Candidate("columns", "table"), Candidate("whitened")]), Y[:60]),
    ],
)
def test_padded_columns_change_no_result(model, y, monkeypatch):
    table = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(kind=np.resize(list("xyz"), len(X)))

    def outcome():
        model.fit(table[: len(y)], y).update(table[-2:], y[:2])
        new = table[60:70]
        found = model.predict_proba(new) if y.dtype == bool else model.predict(new, return_cov=True)
        return model.log_evidence_, found, model.features_, model.suggest(new, 2)

    with_padding = outcome()
    monkeypatch.setattr(memory, "_WIDTHS", ())
    tiny.assert_trees_close(outcome(), with_padding, atol=1e-3 if isinstance(model, AutoGPRegressor) else 1e-6)
