"""Our side of each race. A figure named "check" must agree with the peers'."""

import collections
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl

from drbm_gp import classrbm, engine, gp, rbm
from drbm_gp.engine import plans
from drbm_gp.engine.rows import Rows
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from drbm_gp.gp.linalg import add_diagonal
from drbm_gp.graph import eigenmap, spectrum
from drbm_gp.semi_supervised.student import Consistency, student_job
from drbm_gp.semi_supervised.teacher import Teacher
from drbm_gp.semi_supervised.training_set import TrainingSet
from drbm_gp.training.contrastive import ContrastiveDivergence
from experiments.benchmarks.worker import Work

_PLAIN_SGD: dict[str, Any] = {"optimizer": "sgd", "anneal": 0.0, "weight_decay": 0.0}


def products(x: np.ndarray, epochs: int) -> Work:
    """As many multiplications as CD-1 needs, five products to a row, in large square products."""
    a, multiply = jnp.ones((2000, 2000), x.dtype), jax.jit(jnp.matmul)

    def work() -> dict[str, Any]:
        for _ in range(round(5 * x.size * 1000 * epochs / 2000**3)):
            multiply(a, a).block_until_ready()
        return {}

    return work


def batch_products(x: np.ndarray, epochs: int) -> Work:
    """CD-1's own products and its update of W, in their real shapes and with nothing between them."""

    def step(W: jax.Array, x: jax.Array) -> tuple[jax.Array, None]:
        h = jnp.inner(x, W)
        recon = h @ W
        return W + 1e-12 * jnp.concatenate([h, jnp.inner(recon, W)]).T @ jnp.concatenate([x, recon]), None

    epoch, batches = jax.jit(lambda W, xs: jax.lax.scan(step, W, xs)[0]), jnp.reshape(x, (-1, 100, x.shape[1]))

    def work() -> dict[str, Any]:
        for _ in range(epochs):
            epoch(jnp.full((1000, x.shape[1]), 1e-3), batches).block_until_ready()
        return {}

    return work


def cd(x: np.ndarray, epochs: int, defaults: bool = False, bfloat16: bool = False) -> Work:
    model = DBN((1000,), "bernoulli", epochs, bfloat16=bfloat16).set_params(
        **({} if defaults else _PLAIN_SGD | {"sparsity": 0.0})
    )
    return lambda: {"unexplained": model.fit(x).history_[0][-1]}


def classifier(
    x: np.ndarray, y: np.ndarray, W: np.ndarray, U: np.ndarray, epochs: int, objective: str, bfloat16: bool = False
) -> Work:
    """The poster's objective by plain SGD. The check is the log loss of the parameters W and U."""
    params = classrbm.Params(*jax.device_put((W, U)), *(jnp.zeros(n, W.dtype) for n in (W.shape[1], *U.shape)))
    check = float(-classrbm.log_posterior(params, jnp.array(x[:100]))[np.arange(100), y[:100]].mean())
    plain = {"dropout": 0.0, "adversarial": 0.0, "averaging": 0.0, "generative_share": 1.0, "validation_fraction": 0.0}
    settings = {"objective": objective, "epochs": epochs, "batch_size": 100, "learning_rate": 0.1, "hidden_bias": 0.0}
    model = RBMClassifier(len(W), bfloat16=bfloat16).set_params(**settings | plain | _PLAIN_SGD)
    return lambda: {"check": check, "log_loss": model.fit(x, y).history_["log_loss"][-1]}


def _prepare_gp(blas_threads: int) -> None:
    """Float64, and a limit on OpenBLAS, whose idle threads spin on XLA's cores. The estimators set both themselves."""
    jax.config.update("jax_enable_x64", True)
    threadpoolctl.threadpool_limits(blas_threads, "blas")


def evidence(x: np.ndarray, y: np.ndarray, beta: np.ndarray, noise: float, blas_threads: int = 1) -> Work:
    """The check is the log evidence, and the norm of its gradient in log β."""
    _prepare_gp(blas_threads)

    @jax.jit
    @jax.value_and_grad
    def log_evidence(logs: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        alpha, beta, noise = map(jnp.exp, logs)
        return gp.log_marginal(add_diagonal(gp.kernel(x, alpha=alpha, beta=beta), noise), y)

    inputs = jax.device_put(((0.0, np.log(beta), np.log(noise)), x, y))

    def work() -> dict[str, Any]:
        value, gradient = jax.device_get(log_evidence(*inputs))
        return {"check": [value, np.linalg.norm(gradient[1])]}

    return work


def ep(K: np.ndarray, y: np.ndarray, tolerance: float, likelihood: str = "probit") -> Work:
    _prepare_gp(blas_threads=1)
    run, inputs = jax.jit(lambda K, y: gp.ep(K, y, likelihood, tolerance=tolerance)), jax.device_put((K, y))  # type: ignore[arg-type]

    def work() -> dict[str, Any]:
        result = run(*inputs)
        checks = {"check": [result.log_evidence, jnp.linalg.norm(result.mean)]} if likelihood == "probit" else {}
        return checks | {"iterations": int(result.iterations)}

    return work


def gp_fit(x: np.ndarray, y: np.ndarray, adapt_targets: bool = False) -> Work:
    def work() -> dict[str, Any]:
        jax.clear_caches()
        return {"log_evidence": GPRegressor(adapt_targets=adapt_targets).fit(x, y).log_evidence_}

    return work


def to_accuracy(x: np.ndarray, y: np.ndarray, x_val: np.ndarray, y_val: np.ndarray) -> Work:
    """The whole fit of a small HDRBM, compilation and validation included."""
    model = RBMClassifier(n_hidden=600, epochs=12)
    return lambda: {"validation_error": model.fit(x, y, X_val=x_val, y_val=y_val).history_["validation_error"].min()}


def classes(x: np.ndarray, signs: np.ndarray, inducing: int, beta: float) -> Work:
    """The evidence of each class against the rest by probit EP from a cold start, and its gradient in β."""
    _prepare_gp(blas_threads=1)
    likelihood = gp.likelihoods.OneAgainstRest("probit")

    @jax.jit
    @jax.value_and_grad
    def log_evidence(beta: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        K = gp.low_rank(gp.kernel(x[:inducing], beta=beta), gp.kernel(x[:inducing], x, beta=beta), 1.0)
        return likelihood.log_evidence(K, y, likelihood.cold_start(y))[0]

    inputs = jax.device_put((beta, x, signs))
    return lambda: {"log_evidence": float(log_evidence(*inputs)[0])}


def graph(x: np.ndarray) -> Work:
    return lambda: {"eigenvectors": len(eigenmap(x, "images").eigenvalues)}


def student(x: np.ndarray, y: np.ndarray, steps: int) -> Work:
    """A network of two layers of 500 units learns soft labels under an adversarial step, through the engine."""
    key, log_p = jax.random.key(0), np.log(0.01 + 0.9 * np.eye(10, dtype=np.float32))[y, None]
    network = rbm.Stack(tuple(rbm.init(key, jnp.full(n, 0.5), 500) for n in (x.shape[1], 500)), rbm.Bernoulli())
    no_mixture: Any = None
    teacher = Teacher(no_mixture, log_p=log_p, shares=np.full(10, 0.1, np.float32), gain=np.inf)
    job = student_job(key, network, TrainingSet(Rows((x,)), np.arange(0), teacher, None, 0.2, 0.5), steps, False)
    return lambda: {"log_loss": engine.train(job).metrics[-1]}


def few_labels(
    x: np.ndarray, y: np.ndarray, unlabelled: np.ndarray, x_val: np.ndarray, y_val: np.ndarray, steps: int | None = None
) -> Work:
    """The whole fit of a GP on a new DBN, compilation included, with the seconds of its stages."""
    stages: dict[str, float] = collections.defaultdict(float)

    def timed(stage: Callable[..., str], function: Callable) -> Callable:
        def call(*arguments: Any) -> Any:
            began, result = time.perf_counter(), function(*arguments)
            stages[stage(*arguments)] += time.perf_counter() - began
            return result

        return call

    def stage_of(jobs: Any, *_: Any) -> str:
        return {ContrastiveDivergence: "pretraining", Consistency: "student"}.get(type(jobs[0].objective), "tuning")

    def work() -> dict[str, Any]:
        began = time.perf_counter()
        with (
            mock.patch.object(plans, "train_together", timed(stage_of, plans.train_together)),
            mock.patch.object(spectrum, "joined", timed(lambda *_: "graphs", spectrum.joined)),
        ):
            model = GPClassifier(DBN(), semi_supervised_steps=steps).fit(x, y, X_unlabeled=unlabelled)
        seconds = time.perf_counter() - began
        return {"seconds": seconds, "validation_error": 1 - model.score(x_val, y_val), "stages": dict(stages)}

    return work
