"""Whole jobs on simulated devices, and the command that runs them on a real one."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from experiments.report import performance
from experiments.report.cells import ROOT

pytestmark = pytest.mark.slow

COUNT = """
import json, sys, jax
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", jax.devices()[1])
from drbm_gp.campaigns import climbing
from drbm_gp.deep_kernel.acquisition import batches
from drbm_gp.deep_kernel.fitting import sampling
from experiments.benchmarks import jobs, transfers
job = sys.argv[1]
for steps in map(int, sys.argv[2:]):
    if job == "automatic":
        sampling._STEPS_FOR_MEAN = steps
        jax.clear_caches()
    if job == "propose":
        climbing._STEPS = steps
        batches._BLOCK = 256  # So that a block of conditions is not taken for the labels.
    with transfers.recording() as found:
        getattr(jobs, job)(True, *[steps] * (job == "student"))()
    print(json.dumps(found))
"""


def python(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT, env=environment)


def short_and_long(job, *steps):
    done = python("-c", COUNT, job, *map(str, steps))
    assert done.returncode == 0, done.stderr
    return map(json.loads, done.stdout.splitlines())


def with_rows(shapes, *counts):
    return Counter(tuple(shape) for shape in shapes if shape[:1] and shape[0] in counts)


@pytest.mark.parametrize(("job", "steps"), [("automatic", (25, 100)), ("propose", (1, 5))])
def test_more_steps_send_no_more_of_the_labels_and_all_goes_to_the_default_device(job, steps):
    """100 labels are padded to 128. A sampler's step sends nothing, and a climb's a block of conditions."""
    (short, _, _), (long, moved, targets) = short_and_long(job, *steps)
    assert (len(long) > len(short)) == (job == "propose")
    assert Counter() < with_rows(long, 128) <= with_rows(short, 128)  # A longer fit may keep fewer members.
    assert not moved and targets == [1]


def test_a_longer_student_sends_no_more_rows_and_far_less_than_an_array_a_step():
    (short, _, _), (long, moved, _) = short_and_long("student", 100, 1000)
    assert Counter() < with_rows(long, 1530, 1536) <= with_rows(short, 1530, 1536)  # It may keep fewer members.
    assert len(long) - len(short) < 900 / 4 and not moved


def accelerator(folder, *flags):
    return python("-m", "experiments.benchmarks.accelerator", f"--out={folder}", *flags)


def test_the_command_saves_each_part_with_its_device(tmp_path, monkeypatch):
    monkeypatch.setenv("DRBM_GP_DATA", str(tmp_path / "nothing"))
    done = accelerator(tmp_path, "--tiny")
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "accelerator_tiny.json").read_text())
    cells = {name: cell["metrics"] for name, cell in record["cells"].items()}
    assert list(cells)[:4] == ["automatic", "student", "propose", "sweep"]
    monkeypatch.setattr(performance, "cells", lambda _: cells)
    assert performance.accelerator().count(record["environments"][0]["device"]["name"]) == len(cells)


BROKEN = """
import runpy, time
from experiments.benchmarks import jobs
jobs.automatic = lambda tiny: lambda: jobs._at_most(0.1, 0.5)
jobs.student = lambda tiny: dict
jobs.propose = lambda tiny: lambda: time.sleep(600)
runpy.run_module("experiments.benchmarks.accelerator", run_name="__main__", alter_sys=True)
"""


def test_a_wrong_answer_and_a_hang_lose_no_other_result(tmp_path):
    done = python("-c", BROKEN, f"--out={tmp_path}", "--tiny", "--deadline=5")
    cells = json.loads((tmp_path / "accelerator_tiny.json").read_text())["cells"]
    assert done.returncode == 1 and "out of time" in done.stderr and list(cells) == ["automatic", "student"]
    assert "the error is 0.5" in cells["automatic"]["metrics"]["failure"]


def test_a_cpu_is_never_recorded_as_an_accelerator(tmp_path):
    assert "no accelerator" in accelerator(tmp_path).stderr and not list(tmp_path.iterdir())
