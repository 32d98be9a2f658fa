"""Summing over the signal's variance and the noise, against quadrature and against leaving each label out."""

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from drbm_gp import gp
from drbm_gp.gp.marginalising import at_each_noise, summed

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 2))
Y = np.sin(X) + 0.3 * RNG.normal(size=(9, 2))
ALL = np.ones(9, bool)
RATIOS = np.geomspace(1e-6, 30, 20)


def by_quadrature(K, y, ratio, mean_square):
    """log ∫ Πₖ N(yₖ | 0, α (K + ρI)) p(α) dα, with the inverse-gamma prior that is worth one label."""
    logs = np.linspace(-14, 22, 1500)
    prior = scipy.stats.invgamma(0.5, scale=mean_square / (1 + ratio) / 2).logpdf(np.exp(logs)) + logs
    C = K + ratio * np.eye(len(K))
    fit = np.sum(y * np.linalg.solve(C, y)) * np.exp(-logs)
    volume = y.shape[1] * (np.linalg.slogdet(2 * np.pi * C)[1] + len(y) * logs)
    return scipy.special.logsumexp(prior - (fit + volume) / 2) + np.log(logs[1] - logs[0])


def test_the_evidence_with_and_without_a_label_is_the_integral_over_the_signal():
    K = np.asarray(gp.kernel(X))
    found = jax.jit(at_each_noise)(K, Y, ALL)
    log_prior = scipy.special.log_softmax(scipy.stats.norm(-3, 4).logpdf(np.log(RATIOS)))
    whole = [by_quadrature(K, Y, ratio, np.mean(Y**2)) for ratio in RATIOS]
    without = [by_quadrature(K[:-1, :-1], Y[:-1], ratio, np.mean(Y**2)) for ratio in RATIOS]
    np.testing.assert_allclose(found.log_joint, whole + log_prior, atol=1e-5)
    np.testing.assert_allclose(found.log_joint_without[:, -1], without + log_prior, atol=1e-5)

    means = [K[-1, :-1] @ np.linalg.solve(K[:-1, :-1] + ratio * np.eye(8), Y[:-1]) for ratio in RATIOS]
    expected = scipy.special.softmax(without + log_prior) @ np.array(means)
    np.testing.assert_allclose(summed(found).left_out.mean[-1], expected, atol=1e-5)


def test_rows_that_are_not_known_change_nothing():
    K, known = np.asarray(gp.kernel(X)), np.arange(9) < 6
    masked = jax.jit(at_each_noise)(K, np.where(known[:, None], Y, 1e6), known)
    alone = jax.jit(at_each_noise)(K[:6, :6], Y[:6], known[:6])
    np.testing.assert_allclose(masked[:3], alone[:3], rtol=1e-6)
    np.testing.assert_allclose(masked.left_out.mean[:, :6], alone.left_out.mean, atol=1e-6)
