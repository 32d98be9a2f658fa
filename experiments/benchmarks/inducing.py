"""Learnt inducing points against GPyTorch's SVGP, and on a million labels. Each function imports its own library."""

import time
from typing import Any

import numpy as np

from experiments.benchmarks.worker import Work

POINTS = 200
_BATCH = 512


def ours(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, max_iter: int) -> Work:
    """The whole fit, with its compiling and calibration."""
    import jax

    from drbm_gp.estimators import GPRegressor, metrics

    jax.config.update("jax_enable_compilation_cache", False)

    def work() -> dict[str, Any]:
        began = time.perf_counter()
        model = GPRegressor(ard=True, n_inducing=POINTS, max_iter=max_iter).fit(x, y)
        return {"seconds": time.perf_counter() - began} | metrics.evaluate(model, x_test, y_test)

    return work


def gpytorch(
    x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, steps: int, rate: float, natural: bool
) -> Work:
    """In float32, from k-means centres, with our batches and our schedule. q takes `natural` steps, or Adam's."""
    import gpytorch as g
    import torch
    from sklearn.cluster import KMeans

    inputs, targets, test = (torch.from_numpy(a).float() for a in (x, y, x_test))

    class Model(g.models.ApproximateGP):
        def __init__(self, points: Any) -> None:
            kind = (
                g.variational.NaturalVariationalDistribution
                if natural
                else g.variational.CholeskyVariationalDistribution
            )
            super().__init__(g.variational.VariationalStrategy(self, points, kind(POINTS), True))
            self.kernel = g.kernels.ScaleKernel(g.kernels.RBFKernel(ard_num_dims=x.shape[1]))
            self.kernel.base_kernel.lengthscale = x.shape[1] ** 0.5

        def forward(self, rows: Any) -> Any:
            return g.distributions.MultivariateNormal(rows.new_zeros(len(rows)), self.kernel(rows))

    def work() -> dict[str, Any]:
        torch.manual_seed(0)
        began = time.perf_counter()
        centres = KMeans(POINTS, n_init=1, max_iter=5, random_state=0).fit(x[: 10 * POINTS]).cluster_centers_
        model, likelihood = Model(torch.from_numpy(centres).float()), g.likelihoods.GaussianLikelihood()
        bound = g.mlls.VariationalELBO(likelihood, model, len(y))
        by_adam = model.hyperparameters() if natural else model.parameters()
        optimizers = [torch.optim.Adam([*by_adam, *likelihood.parameters()], rate)]
        optimizers += [g.optim.NGD(model.variational_parameters(), len(y), 0.5)] if natural else []
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizers[0], lambda step: min(2 * (1 - step / steps), 1))
        for step in range(steps):
            rows = (step * _BATCH + torch.arange(_BATCH)) % len(y)
            bound.zero_grad()
            (-bound(model(inputs[rows]), targets[rows])).backward()
            for optimizer in optimizers:
                optimizer.step()
            schedule.step()
        seconds = time.perf_counter() - began
        with torch.no_grad():
            predicted = likelihood(model.eval()(test))
            errors, variance = predicted.mean.numpy() - y_test, predicted.variance.numpy()
        log_density = -np.mean(errors**2 / variance + np.log(2 * np.pi * variance)) / 2
        return {"seconds": seconds, "rmse": np.sqrt(np.mean(errors**2)), "log_density": log_density}

    return work


def million() -> Work:
    """Friedman's function of five columns among ten, with noise of deviation 1."""
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(1_010_000, noise=1.0, random_state=0)
    return ours(x[:-10_000], y[:-10_000], x[-10_000:], y[-10_000:], max_iter=50)
