"""Every compiled step lowers for accelerators, with no call back to the host."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from drbm_gp import gp, rbm
from drbm_gp.data.rules import Rules
from drbm_gp.engine import epoch
from drbm_gp.engine.batches import Feed
from drbm_gp.engine.job import Result, learner_of
from drbm_gp.engine.rows import materialize
from drbm_gp.estimators import DBN, GPClassifier, GPRegressor, RBMClassifier
from tests import tiny

X, Y = tiny.prototypes(100)
NETWORK = DBN((5,), epochs=1)
MODELS = {
    "bernoulli": (DBN((5,), mean_field=False, cd_steps=2), X, None),
    "gaussian": (DBN((5,), persistent=True), X - 0.5, None),
    "poisson": (DBN((5,), "poisson", mean_field=False), X, None),
    "hybrid": (RBMClassifier(5, dropout=0.1, adversarial=0.1, self_training=1), X, Y),
    "sampled": (RBMClassifier(5, "generative", sampled_columns=2, persistent=True), X, Y),
    "multilabel": (RBMClassifier(5, inference="mean_field"), X, X[:, :3]),
    "regression": (GPRegressor(NETWORK, ard=True, max_iter=0, precision="float32", n_inducing=10), X, Y),
    "ep": (GPClassifier(NETWORK, max_iter=0, precision="float32"), X, Y),
}


def lowered(function, platform, *arguments):
    text = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
    assert not re.search("callback|infeed|outfeed|lapack", text)
    return text


def products(text):
    found = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert found
    return found


@pytest.mark.parametrize("name", MODELS)
def test_an_epoch_and_its_validation_lower_in_float32(name):
    model, x, y = MODELS[name]
    plan = model._plan(model._read(Rules(), x, y, x), Rules())
    job = next(plan)
    if hasattr(model, "network"):
        job = plan.send(Result(job.params))[0]
    learner = learner_of(job)
    blocks = next(
        (learner.window.feed if learner.window else Feed)(job.sources, job.batch_size, 2, jax.device_put).epoch([0])
    )

    def run(key, learner, params, carry, blocks, validate):
        best, judge = epoch.Best(params, jnp.array(1.0), jnp.array(True)), epoch.Judge(validate, 1.0, jnp.array(0.0))
        blocks = tuple(block.data for block in blocks), tuple(block.rows[None] for block in blocks)
        return epoch.epochs(key, learner, epoch.init(learner, params, carry), best, blocks, judge, 1, jnp.array(1))

    for platform in ("cuda", "tpu"):
        text = lowered(run, platform, job.key, learner, job.params, job.carry, blocks, materialize(job.validate))
        assert "f64" not in text and "stablehlo.while" in text


def evidence(infer, beta, x, y):
    return jax.value_and_grad(lambda b: infer(Partial(gp.kernel, beta=b), x, y))(beta)


def sparse(kernel, x):
    return gp.low_rank(kernel(x[:4]), kernel(x[:4], x), 1.0)


INFERENCE = {
    "regression": lambda k, x, y: gp.log_marginal(k(x) + jnp.eye(len(y), dtype=y.dtype), y),
    "prediction": lambda k, x, y: sum(gp.predict(gp.condition(k(x), y), k(x, x[:3]), 1.0)).sum(),
    "ep": lambda k, x, y: gp.ep(k(x), y).log_evidence,
    "sparse": lambda k, x, y: gp.sparse_log_marginal(sparse(k, x), 0.1, y) + gp.ep(sparse(k, x), y).log_evidence,
}


@pytest.mark.parametrize(("platform", "dtype"), [("cuda", np.float64), ("tpu", np.float32)])
@pytest.mark.parametrize("name", INFERENCE)
def test_gp_algebra_asks_for_the_highest_precision(name, platform, dtype):
    with jax.enable_x64(dtype is np.float64):
        text = lowered(Partial(evidence, INFERENCE[name]), platform, *(np.ones(s, dtype) for s in (2, (600, 2), 600)))
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products(text))
    assert ("f64" in text) == (platform == "cuda")


def test_networks_keep_the_fast_default_precision():
    text = lowered(rbm.hidden_mean, "tpu", tiny.random_rbm(), X[:, :3])
    assert not any("HIGHEST" in line for line in products(text))
