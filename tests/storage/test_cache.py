"""The folder of compiled programs."""

import os
import stat
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import drbm_gp
from drbm_gp.storage import cache

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = {name: jax.config.values[name] for name in names}
    monkeypatch.setenv("DRBM_GP_CACHE", str(tmp_path))
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()
    yield tmp_path / "compiled"
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def compile_anew(factor=2.0):
    assert (
        jax.jit(lambda x: factor * x)(
            np.ones(()),
        )
        == factor
    )


def entries(folder):
    return set(folder.glob("*-cache"))


def test_it_works_after_other_programs_have_been_compiled(folder):
    compile_anew(3.0)
    assert drbm_gp.use_cache() == folder
    compile_anew()
    assert len(entries(folder)) == 1


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_entry_is_repaired(folder, kept):
    drbm_gp.use_cache()
    compile_anew()
    drbm_gp.use_cache()
    (entry,) = entries(folder)
    os.truncate(entry, int(kept * entry.stat().st_size))
    with pytest.warns(UserWarning, match="Error reading"):
        compile_anew()
    drbm_gp.use_cache()
    compile_anew()
    (folder / "checked.json").write_text("[1")
    drbm_gp.use_cache()
    assert entries(folder) == {entry}
    compile_anew()


def test_the_longest_unused_go_once_it_is_too_large(folder, monkeypatch):
    drbm_gp.use_cache()
    for factor in 2.0, 3.0, 4.0:
        compile_anew(factor)
    oldest, *others = entries(folder)
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(cache, "_MOST_BYTES", sum(entry.stat().st_size for entry in entries(folder)) - 1)
    drbm_gp.use_cache()
    assert entries(folder) == set(others)


def test_it_is_private_under_any_umask(folder):
    umask = os.umask(0)
    try:
        drbm_gp.use_cache()
    finally:
        os.umask(umask)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize(("mode", "left"), [(0o755, 1), (0o775, 0), (0o757, 0)])
def test_what_others_could_have_written_is_not_kept(folder, mode, left):
    drbm_gp.use_cache()
    compile_anew()
    folder.chmod(mode)
    drbm_gp.use_cache()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and len(entries(folder)) == left


def test_another_users_folder_is_not_used(folder, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert drbm_gp.use_cache() is None and jax.config.values["jax_compilation_cache_dir"] is None


def test_a_folder_that_the_user_chose_is_left_alone(folder, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    assert drbm_gp.use_cache() == tmp_path / "own" and not folder.exists()


FIT = """
import sys, jax, numpy as np, drbm_gp
before = dict(jax.config.values)
from drbm_gp.estimators import GPRegressor
assert before.items() <= jax.config.values.items()
drbm_gp.use_cache()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
x = np.random.default_rng(0).normal(size=(int(sys.argv[1]), int(sys.argv[2])))
GPRegressor().fit(x, x[:, 0]).predict(x)
print(events.count("/jax/compilation_cache/cache_misses"))
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing_for_another_table_of_that_width(folder):
    def misses(*shape):
        return int(subprocess.run([sys.executable, "-c", FIT, *shape], capture_output=True, check=True).stdout)

    assert misses("70", "9") > 0
    assert misses("90", "9") == 0
