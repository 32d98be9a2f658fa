"""What fits share with the rest of a process: its memory, its compiled programs, its threads and its back ends."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

from drbm_gp import deep_kernel, gp
from drbm_gp.auto import Candidate
from drbm_gp.deep_kernel.running.host import gp_bytes
from drbm_gp.engine import compiling, memory
from drbm_gp.estimators import AutoGPRegressor, GPRegressor
from tests import tiny

X, Y = tiny.curve(30)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 1000}),
        ("0::/jobs/7/step", {"jobs/7/step/memory.max": "max", "jobs/7/memory.max": 1000, "jobs/memory.max": 5000}),
        ("0::/jobs/7", {"jobs/7/memory.max": 1000, "jobs/8/memory.max": 10}),
        ("5:cpu:/a\n4:memory:/b\n0::/", {"memory/b/memory.limit_in_bytes": 1000, "memory/a/memory.limit_in_bytes": 10}),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": 1000}),
    ],
)
def test_the_least_limit_of_the_control_groups_is_seen(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_device_bytes", lambda: 0)
    assert memory.available_bytes() == 1000


@pytest.mark.parametrize(("pages", "left"), [("30 7 5", 70), ("130 7 5", 0), (None, 100)])
def test_a_limit_on_the_address_space_is_seen_less_what_is_mapped(pages, left, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    page = resource.getpagesize()
    if pages:
        (tmp_path / "statm").write_text(pages)
    monkeypatch.setattr(memory, "_PAGES", tmp_path / "statm")
    monkeypatch.setattr(memory, "_device_bytes", lambda: 0)
    monkeypatch.setattr(resource, "getrlimit", {resource.RLIMIT_AS: (100 * page, resource.RLIM_INFINITY)}.get)
    assert memory.available_bytes() == max(left * page, 1)


@pytest.mark.parametrize(
    ("needed", "available", "figures"),
    [(1234.4, 16, "1,234 GiB, and there are 16"), (1.26, 0.01234, "1.26 GiB, and there are 0.0123")],
)
def test_a_need_for_more_memory_than_there_is_gives_both_figures(needed, available, figures, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: int(available * 2**30))
    memory.require_bytes(int(available * 2**30), "a GP", "use fewer labels")
    with pytest.raises(MemoryError, match=re.escape(f"a GP needs about {figures}: use fewer labels")):
        memory.require_bytes(int(needed * 2**30), "a GP", "use fewer labels")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian", "matern52", "tanimoto", "additive", "table", "linear+periodic*matern52"])
def test_the_guard_allows_for_what_xla_needs_for_each_kernel(name, x64):
    x, y, kernel = np.zeros((2048, 20)), np.zeros(2048), gp.kernels.named(name)
    model = jax.eval_shape(lambda: deep_kernel.init(deep_kernel.DeepKernel(kernel=kernel), x, y))
    program = jax.jit(jax.value_and_grad(deep_kernel.log_evidence)).lower(model, x, y, known=y == 0).compile()
    assert 0.5 < program.memory_analysis().temp_size_in_bytes / gp_bytes(kernel, y) < 1


LIMITED = """
import resource, numpy as np, pytest
from drbm_gp.estimators import GPRegressor
x = np.random.default_rng(0).normal(size=(50_000, 2))
model = GPRegressor(max_iter=0).fit(x[:60], x[:60, 0])
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**31, resource.RLIM_INFINITY))
with pytest.raises(MemoryError, match="50,000 rows"):
    model.sample_y(x)
with pytest.raises(MemoryError, match="12,000 labels.*n_inducing"):
    GPRegressor().fit(x[:12_000], x[:12_000, 0])
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="only Linux says what a process has mapped")
def test_under_a_limit_on_the_address_space_large_jobs_are_refused():
    done = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_float64_model_predicts_where_jax_has_a_tpu_and_no_cpu(monkeypatch):
    model, devices = GPRegressor(max_iter=0).fit(X, Y), jax.local_devices
    expected = model.predict(X)

    def without_cpu(backend=None):
        return devices(backend=backend and "absent")

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "local_devices", without_cpu)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_fits_that_overlap_leave_blas_as_it_was(monkeypatch):
    """The tests' own BLAS has one thread from the start, so a number stands in for it."""
    blas, seen = {"threads": 8}, []
    first_inside, second_inside, first_left = (threading.Event() for _ in range(3))

    def limits(threads, _):
        return mock.patch.dict(blas, threads=threads)

    class Waiting(GPRegressor):
        def _plan(self, data, rules):
            seen.append(blas["threads"])
            arrived, awaited = (second_inside, first_left) if self.random_state else (first_inside, second_inside)
            arrived.set()
            assert awaited.wait(60)
            return super()._plan(data, rules)

    monkeypatch.setattr(threadpoolctl, "threadpool_limits", limits)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(Waiting(max_iter=0, random_state=0).fit, X, Y)
        assert first_inside.wait(60)
        second = pool.submit(Waiting(max_iter=0, random_state=1).fit, X, Y)
        first.result()
        first_left.set()
        second.result()
    assert seen == [1, 1] and blas == {"threads": 8}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:on held-out labels")
def test_programs_are_bounded_over_fits_of_many_widths(monkeypatch, compilations):
    monkeypatch.setattr(compiling, "_MOST_PROGRAMS", 15)
    jax.clear_caches()
    client, alive = jnp.zeros(()).device.client, []
    for columns in range(3, 23):
        AutoGPRegressor(candidates=[Candidate("whitened", "linear")]).fit(*tiny.curve(30, columns=columns))
        alive.append(len(client.live_executables()))
    assert len(compilations) > 60 and max(alive) < 30


def doubled(x):
    return 2 * x


def test_only_our_own_programs_are_counted_and_dropped(monkeypatch):
    monkeypatch.setattr(compiling, "_MOST_PROGRAMS", -1)
    compiling.make_room()
    monkeypatch.setattr(compiling, "_MOST_PROGRAMS", 3)
    client, ours, theirs = jnp.zeros(()).device.client, compiling.jit(doubled), jax.jit(doubled)

    def dropped_after(function, sizes):
        for size in sizes:
            function(np.ones(size))
        before = len(client.live_executables())
        compiling.make_room()
        return before - len(client.live_executables())

    assert dropped_after(ours, range(1, 4)) == 0
    assert dropped_after(theirs, range(1, 9)) == 0
    assert dropped_after(ours, range(1, 5)) == 4
    assert dropped_after(ours, range(1, 4)) == 0
