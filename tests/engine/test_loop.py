import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from flax import nnx
from jax.tree_util import Partial

from drbm_gp import rbm
from drbm_gp.engine import Job, Loss, Progress, batches, grouping, optimizers, train, train_many
from drbm_gp.engine.loop import train_together
from drbm_gp.engine.rows import Rows
from drbm_gp.storage.checkpoints import Stage
from drbm_gp.training import Layer, pretrain
from tests import tiny

KEY = jax.random.key(0)
X = np.arange(13, dtype=np.float32)[:, None]


def toward_the_mean(key, params, carry, batch):
    error = params - batch.weights @ batch.data
    return error, carry, jnp.sum(error**2)


def job(rate=0.5, epochs=3, **settings):
    optimizer = Partial(optimizers.sgd, rate, 0.0, 0.0, 1e6)
    return Job(KEY, np.zeros(1, np.float32), toward_the_mean, optimizer, (X,), epochs, **settings)


def distance_from_five(params):
    return jnp.abs(params[0] - 5)


@pytest.mark.parametrize("optimizer", [optax.sgd(0.3, momentum=0.5), optax.adamw(0.2), optax.adagrad(1.0)])
def test_an_optax_optimiser_takes_the_steps_of_a_python_loop(optimizer):
    params = jnp.zeros(1)
    state = optimizer.init(params)
    for _ in range(3):
        updates, state = optimizer.update(params - 6, state, params)
        params += updates
    np.testing.assert_allclose(train(dataclasses.replace(job(), optimizer=optimizer)).params, params, rtol=1e-5)


def half_square(params):
    return jnp.sum(jnp.array([1.0, 3.0]) * (params - 6) ** 2) / 2


def downhill(key, params, carry, batch):
    loss, gradient = jax.value_and_grad(half_square)(getattr(params, "fast", params))
    return gradient, carry, loss


def on_plateau(rate):
    return optax.chain(optax.sgd(rate), optax.contrib.reduce_on_plateau(0.5, patience=1, rtol=0.9))


def accumulating(rate):
    return optax.MultiSteps(optax.polyak_sgd(rate), 2)


START = np.zeros(2, np.float32)


@pytest.mark.parametrize(
    ("optimizer", "reads_loss", "start"),
    [
        (optax.lbfgs(), True, START),
        (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9)), True, START),
        (optax.polyak_sgd(), True, START),
        (optax.contrib.momo(), True, START),
        (on_plateau(0.1), True, START),
        (accumulating(1.0), True, START),
        (optax.MultiSteps(optax.adam(0.1), 2), False, START),
        (optax.chain(optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01))), False, START),
        (optax.lookahead(optax.sgd(0.1), 2, 0.5), False, optax.LookaheadParams.init_synced(START)),
    ],
)
def test_so_do_those_that_need_more_than_a_gradient(optimizer, reads_loss, start):
    @jax.jit
    def step(params, state):
        gradient, _, loss = downhill(KEY, params, None, None)
        extra = {"value": loss, "grad": gradient, "value_fn": half_square} if reads_loss else {}
        updates, state = optimizer.update(gradient, state, params, **extra)
        return optax.apply_updates(params, updates), state

    params, state = start, optimizer.init(start)
    for _ in range(4):
        params, state = step(params, state)
    tiny.assert_trees_close(train(Job(KEY, start, downhill, optimizer, (X,), 4)).params, params, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("build", [on_plateau, accumulating, optax.lbfgs])
def test_they_can_be_swept(build):
    jobs = [Job(KEY, START, downhill, Partial(build, rate), (X,), 4) for rate in (0.1, 0.2)]
    alone = train(dataclasses.replace(jobs[1], optimizer=build(0.2)))
    np.testing.assert_allclose(train_together(jobs)[1].params, alone.params, rtol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.lookahead(optax.sgd(0.1), 2, 0.5), "LookaheadParams.init_synced"),
        (optax.contrib.sophia(0.1), "obj_fn"),
        (optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True), "grad_fn"),
    ],
)
def test_an_optimiser_that_cannot_run_says_what_it_lacks(optimizer, message):
    with pytest.raises(ValueError, match=message):
        train(Job(KEY, START, downhill, optimizer, (X,), 1))


@pytest.mark.parametrize(("rows", "batch_size", "steps"), [(13, 10, 2), (3, 10, 1), (20, 5, 4), (101, 100, 2)])
def test_a_pass_uses_every_row_once_in_even_batches(rows, batch_size, steps):
    index = batches.plan(np.random.default_rng(0), rows, batch_size, steps)
    assert sorted(index[index >= 0]) == list(range(rows))
    assert index.shape[1] <= batch_size and np.ptp((index >= 0).sum(1)) <= 1


def test_nothing_compiles_after_the_first_epoch_or_for_new_rates(compilations):
    train(job(epochs=1, batch_size=4, validate=distance_from_five))
    assert any("epochs" in name for name in compilations)
    compilations.clear()
    train(job(rate=0.1, epochs=5, batch_size=4, validate=distance_from_five))
    assert compilations == []


def test_early_stopping_returns_the_best_parameters():
    result = train(job(epochs=50, validate=distance_from_five, patience=2))  # 3, 4.5, 5.25, 5.625, …
    assert (result.epoch, len(result.metrics)) == (3, 5)
    np.testing.assert_allclose(result.params, [5.25])
    np.testing.assert_allclose(result.validation, [5, 2, 0.5, 0.25, 0.625, 0.8125], atol=1e-5)


def test_the_moving_average_is_returned():
    np.testing.assert_allclose(train(job(epochs=2, averaging=0.05)).params, [0.05 * 3 + 0.95 * 4.5], rtol=1e-6)


def test_trials_stop_and_diverge_by_themselves():
    jobs = [
        job(rate, epochs, validate=distance_from_five, patience=3) for rate, epochs in [(0.5, 20), (1e30, 20), (0.1, 9)]
    ]
    together = train_together(jobs)
    assert [result.diverged for result in together] == [False, True, False]
    for result, alone in zip(together, map(train, jobs), strict=True):
        tiny.assert_trees_close(result, alone, atol=1e-5, rtol=1e-5)


def test_progress_goes_to_stderr(capsys):
    train(job(progress=Progress("fitting", "squared error")))
    captured = capsys.readouterr()
    assert captured.out == "" and "fitting" in captured.err and "squared error=2.25" in captured.err


def test_annealing_ends_at_zero():
    np.testing.assert_allclose(optimizers.annealed(2.0, 0.5, 8.0)(np.arange(9)), [2, 2, 2, 2, 2, 1.5, 1, 0.5, 0])


@pytest.mark.slow
def test_streaming_from_disk_or_csr_gives_the_resident_network(tmp_path, monkeypatch):
    x, layers = tiny.prototypes(50)[0], [Layer(5, optax.sgd(0.1), 2), Layer(4, optax.sgd(0.1), 2)]
    np.save(tmp_path / "x.npy", x[:20])
    resident, _ = pretrain(KEY, x, layers, rbm.Bernoulli(), batch_size=8)
    monkeypatch.setattr("drbm_gp.engine.memory.resident_bytes", lambda: 0)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 3 * 8 * 12 * 4)
    monkeypatch.setattr(Rows, "dense", lambda self: pytest.fail("the data was made dense"))
    rows = Rows((np.load(tmp_path / "x.npy", mmap_mode="r"), scipy.sparse.csr_array(x[20:])))
    tiny.assert_trees_close(pretrain(KEY, rows, layers, rbm.Bernoulli(), batch_size=8)[0], resident, atol=1e-6)


@pytest.mark.parametrize(("name", "rate"), [("sgd", 0.5), ("momentum", 0.1), ("adam", 0.03)])
def test_pretraining_raises_the_exact_likelihood(name, rate):
    x, states = tiny.prototypes(columns=6)[0], tiny.states(6)
    layer = Layer(4, Partial(optimizers.OPTIMIZERS[name], rate, 0.0, 0.5, 720.0), 60, mean_field=False)
    (params,) = pretrain(KEY, x, [layer], rbm.Bernoulli(), batch_size=10)[0].layers
    likelihood = -rbm.free_energy(params, x).mean() - jax.nn.logsumexp(-rbm.free_energy(params, states))
    independent = (x * np.log(x.mean(0)) + (1 - x) * np.log(1 - x.mean(0))).sum(1).mean()
    assert likelihood > independent + 0.4


def squared_error(centre, key, params, batch):
    return batch.weights @ (batch.data[:, 0] - centre * params[0]) ** 2 / 2


def test_a_plain_loss_trains_like_its_gradient_and_many_train_at_once(compilations):
    jobs = [dataclasses.replace(job(), objective=Loss(Partial(squared_error, centre))) for centre in (1.0, 0.5, 1.5)]
    results = train_many(jobs)
    assert compilations.count("jit(epochs)") == 1
    expected = [6 / c * (1 - (1 - c**2 / 2) ** 3) for c in (1.0, 0.5, 1.5)]
    np.testing.assert_allclose([result.params[0] for result in results], expected, rtol=1e-5)


def test_a_hook_sees_each_epoch_and_a_run_that_it_stopped_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(Stage, "due", lambda self: True)
    seen = []

    def hook(params, result):
        seen.append((len(result.metrics), round(float(params[0]), 3)))
        if len(seen) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(job(after_epoch=hook), checkpoint_dir=tmp_path)
    train(job(after_epoch=hook), checkpoint_dir=tmp_path)
    assert seen == [(1, 3), (2, 4.5), (2, 4.5), (3, 5.25)]
    with pytest.raises(ValueError, match="job 0 differs"):
        train(job(rate=0.4), checkpoint_dir=tmp_path)


def test_padding_takes_no_row_of_another_job():
    spoilt, clean = (dataclasses.replace(job(batch_size=10), sources=(x,)) for x in (np.where(X, X, np.nan), X + 1))
    first, second = train_many([spoilt, clean])
    assert first.diverged
    np.testing.assert_allclose(second.params, train(clean).params, rtol=1e-6)


def test_a_run_that_is_grouped_in_another_order_is_refused(tmp_path, monkeypatch):
    jobs = [dataclasses.replace(job(batch_size=size), sources=(X + i,)) for i, size in enumerate([10, 5, 10])]
    train_many(jobs, checkpoint_dir=tmp_path, max_together=1)
    monkeypatch.setattr(grouping, "_gains", lambda job: False)
    with pytest.raises(ValueError, match="another order"):
        train_many(jobs, checkpoint_dir=tmp_path, max_together=1)


def perceptron(activation=jax.nn.tanh):
    return eqx.nn.MLP(1, 1, 3, 1, activation, key=KEY)


def misfit(module):
    return jnp.mean((jax.vmap(module)(X / 13) - 1) ** 2)


def filtered(key, module, carry, batch):
    loss, gradient = eqx.filter_value_and_grad(misfit)(module)
    return gradient, carry, loss


def arrays_of(module):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(eqx.filter(module, eqx.is_array))])


def by_equinox(rate, steps):
    module = perceptron()
    for _ in range(steps):
        module = eqx.apply_updates(module, jax.tree.map(lambda g: -rate * g, eqx.filter_grad(misfit)(module)))
    return module


@pytest.mark.parametrize("objective", [filtered, Loss(lambda key, module, batch: misfit(module))])
def test_modules_are_trained_side_by_side_as_by_equinox(objective):
    jobs = [Job(KEY, perceptron(), objective, Partial(optax.sgd, r), (X,), 3, validate=misfit) for r in (0.05, 0.1)]
    for rate, result in zip((0.05, 0.1), train_many(jobs), strict=True):
        expected = by_equinox(rate, 3)
        np.testing.assert_allclose(arrays_of(result.params), arrays_of(expected), atol=1e-6)
        np.testing.assert_allclose([misfit(result.params), result.validation[-1]], misfit(expected), rtol=1e-4)


def test_a_module_resumes_from_its_checkpoint_and_is_what_the_hook_sees(tmp_path, monkeypatch):
    monkeypatch.setattr(Stage, "due", lambda self: True)
    seen = []

    def hook(module, result):
        seen.append((len(result.metrics), misfit(module), misfit(result.params)))
        if len(seen) == 2:
            raise KeyboardInterrupt

    def run(activation):
        started = Job(KEY, perceptron(activation), filtered, Partial(optax.sgd, 0.1), (X,), 3, after_epoch=hook)
        return train(started, checkpoint_dir=tmp_path)

    with pytest.raises(KeyboardInterrupt):
        run(jax.nn.tanh)
    for _ in range(2):  # The second reads the finished result.
        np.testing.assert_allclose(arrays_of(run(jax.nn.tanh).params), arrays_of(by_equinox(0.1, 3)), atol=1e-6)
    np.testing.assert_allclose(seen, [(e, *[misfit(by_equinox(0.1, e))] * 2) for e in (1, 2, 2, 3)], rtol=1e-4)
    with pytest.raises(ValueError, match="job 0 differs"):
        run(jax.nn.relu)


def test_weight_decay_moves_only_the_weights_and_its_mask_has_the_shape_of_the_params():
    params = {"decayed": np.ones(1, np.float32), "kept": np.ones(1, np.float32), "count": np.full(1, 8), "name": "a"}
    optimizer = optax.add_decayed_weights(-0.5, {"decayed": True, "kept": False, "count": None, "name": None})
    found = train(Job(KEY, params, Loss(lambda key, p, batch: 0 * p["kept"][0]), optimizer, (X,), 2)).params
    assert found == {"decayed": 0.25, "kept": 1, "count": 8, "name": "a"}


def test_a_flax_module_with_a_key_is_trained():
    rngs = nnx.Rngs(0)
    module = nnx.Sequential(nnx.Linear(1, 1, rngs=rngs), nnx.Dropout(0.5, deterministic=True, rngs=rngs))
    result = train(Job(KEY, module, Loss(lambda key, module, batch: misfit(module)), optax.sgd(0.5), (X,), 200))
    np.testing.assert_allclose(result.params(X / 13), 1, atol=1e-3)


def test_params_without_weights_are_refused():
    with pytest.raises(ValueError, match="no array of floats"):
        train(dataclasses.replace(job(), params=jax.vmap(perceptron())))
