"""Real processes: killed and resumed, on several devices, and on several hosts."""

import errno
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest

from drbm_gp import load, save
from drbm_gp.estimators import RBMClassifier
from drbm_gp.storage import archive
from tests import tiny

pytestmark = pytest.mark.slow

# A job in a shell's background would otherwise ignore Ctrl-C, and Gloo would listen on the host's own address.
LAUNCH = """
import functools, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
from jax._src.xla_bridge import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
from drbm_gp.storage.checkpoints import Stage
def save_and_wait(stage, content, save=Stage.save):  # These stages are short, and a signal must arrive within one.
    first = not stage.path.exists()
    save(stage, content)
    time.sleep(0.5 * first)
Stage.save = save_and_wait
from drbm_gp.cli import main
status = main(sys.argv[1:])
if "--num_processes=2" in sys.argv:
    import jax
    from drbm_gp.estimators._settings import random_key, random_rng
    fresh = jax.random.key_data(random_key(None)), random_rng(None).random()
    print("cache", jax.config.jax_compilation_cache_dir, "seeds", *fresh, file=sys.stderr)
sys.exit(status)
"""
CLASSIFY = "--model=rbm_classifier --train=partial.csv --target=kind --ignore=y --n_hidden=4 --batch_size=10"
SWEEP = (
    "sweep --model=dbn --unlabeled=unlabeled.csv --hidden_sizes=4 --epochs=9 --grid=learning_rate=.01,.02,.03,.04,.05"
)
HALVING = f"{SWEEP} --epochs=64 --batch_size=4 --grid=sparsity=0.1,1"
PRETRAIN = "pretrain --unlabeled=unlabeled.csv --hidden_sizes=5,3 --epochs=9 --batch_size=14 --learning_rate=0.05"
# For each run: its command, the stage to kill it in, and its model file.
RUNS = {
    "fine-tuning": (
        "fit --model=gp_regressor --train=partial.csv --target=y --ignore=kind --hidden_sizes=4 --epochs=300 "
        "--persistent --validation_fraction=0.5 --fine_tune_steps=3000",
        [0, 1],
        "",
    ),
    "classification": (f"fit {CLASSIFY} --epochs=400 --validation=train.csv", [0], ""),
    "sweep": (f"sweep {CLASSIFY} --epochs=400 --grid=alpha=0,0.1", [0], "/best.safetensors"),
    "halving": (
        f"sweep {CLASSIFY} --epochs=400 --grid=alpha=0,0.1 --grid=learning_rate=.001,.003,.01,.03",
        [1, 4],
        "/best.safetensors",
    ),
}


@pytest.fixture
def launch(cli):
    started = []

    def start(line, devices=1, cache=None):
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        environment |= {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
        command = [sys.executable, "-c", LAUNCH, *line.split(), "--noverbose"]
        started.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    errors = process.communicate(timeout=240)[1]
    assert process.returncode == status, errors
    return errors


def interrupt(process, path, how):
    while not os.path.exists(path):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)
    process.send_signal(how)


def contents(path):
    """A model's file, apart from where its checkpoints were."""
    model = load(path)
    for part in (model, getattr(model, "network", None), getattr(model, "network_", None)):
        if part is not None:
            part.checkpoint_dir = None
    save(model, "comparable")
    return pathlib.Path("comparable").read_bytes()


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_run_ends_bit_for_bit_where_an_uninterrupted_one_does(cli, launch, name):
    line, stages, model = RUNS[name]
    resumable = f"{line} --checkpoint_dir={name}-checkpoints --out={name}-resumed"
    for stage in stages:
        interrupt(process := launch(resumable), path := f"{name}-checkpoints/stage-{stage}.safetensors", signal.SIGKILL)
        finish(process, -signal.SIGKILL)
        assert archive.read(path, "checkpoint")["state"] is not None
    cli(f"{resumable} --noverbose")
    cli(f"{line} --noverbose --out={name}-whole")
    assert contents(f"{name}-resumed{model}") == contents(f"{name}-whole{model}")
    assert not list(pathlib.Path(f"{name}-checkpoints").glob(".*"))


def test_ctrl_c_exits_cleanly_and_other_runs_are_refused(cli, launch):
    line = f"fit {CLASSIFY} --epochs=10000 --checkpoint_dir=stopped --out=never"
    interrupt(process := launch(line), "stopped/stage-0.safetensors", signal.SIGINT)
    assert finish(process, 130).endswith("\ninterrupted\n") and not os.path.exists("never")
    assert "alpha was 0.01, and is now 0.5" in cli(f"{line} --alpha=0.5", 1).err
    assert "X differs" in cli(f"{line} --train=train.csv", 1).err


def test_a_full_disk_leaves_the_previous_checkpoint_whole(tmp_path):
    script = f"""
import resource, signal
from drbm_gp.estimators import RBMClassifier
from drbm_gp.storage.checkpoints import Stage
from tests import tiny
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def due(stage):
    if stage.load():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    return True
Stage.due = due
RBMClassifier(4, epochs=5, checkpoint_dir={str(tmp_path)!r}).fit(*tiny.prototypes())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=pathlib.Path(__file__).parents[2]
    )
    assert f"Cannot write {tmp_path}/stage-0.safetensors: {os.strerror(errno.EFBIG)}" in done.stderr
    assert archive.read(tmp_path / "stage-0.safetensors", "checkpoint")["epoch"] == 1
    resumed, whole = (RBMClassifier(4, epochs=5, checkpoint_dir=d).fit(*tiny.prototypes()) for d in (tmp_path, None))
    tiny.assert_trees_close(resumed.params_, whole.params_, atol=0, rtol=0)


@pytest.mark.parametrize("hosts", [1, 2])
def test_four_devices_give_the_one_device_result(cli, launch, hosts):
    for name, line in {"sweep": SWEEP, "halving": HALVING, "network": PRETRAIN}.items():
        cli(f"{line} --noverbose --out={name}-alone")
        with socket.create_server(("127.0.0.1", 0)) as free:
            joining = f"--coordinator=127.0.0.1:{free.getsockname()[1]} --num_processes=2 --checkpoint_dir=hosts-{name}"
        lines = [f"{joining} --process_id={i}" for i in range(2)] if hosts == 2 else [""]
        shared = os.path.abspath("shared-cache") if name == "network" else None
        processes = [launch(f"{line} {flags} --out={name}-{hosts}", 4 // hosts, shared) for flags in lines]
        reports = [finish(process) for process in processes]
        if hosts == 2:
            first, second = (re.findall("^cache .*", report, re.MULTILINE) for report in reports)
            assert first == second and first[0].startswith(f"cache {shared} seeds")
    for name in "sweep", "halving":
        results = [pd.read_csv(f"{name}-{run}/results.csv") for run in ("alone", hosts)]
        pd.testing.assert_frame_equal(*results, atol=1e-5)
        assert (results[1].status == "dropped").sum() == (8 if name == "halving" else 0)
    tiny.assert_trees_close(*(load(f"network-{run}").stack_ for run in ("alone", hosts)), atol=1e-4)
