"""`python -m experiments.benchmarks`. Nothing else should run meanwhile; `make peers` installs the peers."""

import functools
import os
import pathlib
import sys
import tempfile
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from drbm_gp.deep_kernel.fitting.variational import STEPS_PER_ITERATION
from experiments.benchmarks import races, reading, worker
from experiments.benchmarks.scaling import GROWTH
from experiments.common import fields, program
from experiments.common.program import FLAGS, Record


def define_flags() -> None:
    program.define_subset(
        "suites",
        ("peers", "small", "sweep", "streaming", "growth", "reading", "inducing", "million"),
        "The benchmarks.",
    )
    program.define_subset("races", tuple(races.RACES), "The races against peers.")
    flags.DEFINE_string("peer_python", ".peers/bin/python", "The Python that has the peers installed.")
    flags.DEFINE_string("against", None, "A git revision to race whole default fits against, in place of the suites.")
    flags.DEFINE_integer("repeats", 7, "The timed runs of each contestant; thrice as many if short.", lower_bound=1)


def main() -> None:
    if FLAGS.against:
        return _against(FLAGS.against)
    record = Record("benchmarks", local_flags=["peer_python"])
    if {"peers", "inducing"} & set(FLAGS.suites) and not os.path.exists(FLAGS.peer_python):
        raise FileNotFoundError(f"there is no {FLAGS.peer_python}: run `make peers`, or give --peer_python")
    if "peers" in FLAGS.suites:
        for name in FLAGS.races:
            race = functools.partial(races.run, races.RACES[name], os.path.abspath(FLAGS.peer_python), FLAGS.repeats)
            for contestant, figures in record.cell(f"peers/{name}", races.RACES[name].contestants, race).items():
                print(" ", contestant, figures)
        record.figure("benchmarks", _draw(record))
    for name, small in races.SMALL.items() if "small" in FLAGS.suites else ():
        race = functools.partial(races.run, small, sys.executable, FLAGS.repeats)
        print(" ", record.cell(f"small/{name}", small.contestants, race))
    if "sweep" in FLAGS.suites:
        for way in ("loop", "grid", "halving"):
            print(" ", record.cell(f"sweep/{way}", None, functools.partial(_alone, "scaling.trials", 1, way=way)))
    if "streaming" in FLAGS.suites:
        for rows in (80_000, 800_000):
            record.cell(f"streaming/{rows}", None, functools.partial(_alone, "scaling.stream", 1, rows=rows))
    if "reading" in FLAGS.suites:
        for digits in (5, 17):
            with tempfile.TemporaryDirectory() as folder:
                reading.write(path := pathlib.Path(folder, "table.csv"), digits)
                for who in ("ours", "pandas"):
                    work = functools.partial(_alone, "reading.read", 2, path=str(path), ours=who == "ours")
                    record.cell(f"reading/{digits}/{who}", None, work)
    if "growth" in FLAGS.suites:
        for estimator, (usual, powers) in GROWTH.items():
            for name in ("usual", *powers):
                size = usual | ({name: 10 * usual[name]} if name in usual else {})
                work = functools.partial(_alone, "scaling.grow", 2, estimator=estimator, **size)
                record.cell(f"growth/{estimator}/{name}", size, work)
    for name in ("pole", "elevators") if "inducing" in FLAGS.suites else ():
        _race_inducing(record, name)
    if "million" in FLAGS.suites:
        record.cell("million", None, functools.partial(_alone, "inducing.million", 1))


def _race_inducing(record: Record, name: str) -> None:
    """14,000 labels, at three lengths of training. GPyTorch's optimiser is chosen on the last 1,500 of them."""
    x, y = fields.table(name)
    order = np.random.default_rng(FLAGS.seed).permutation(len(y))
    x, y = ((part[order] - part.mean(axis=0)) / part.std(axis=0) for part in (x, y))

    def run(
        python: str, who: str, labels: int, end: int | None, again: bool = False, **settings: Any
    ) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "data.npz")
            np.savez(path, x=x[:labels], y=y[:labels], x_test=x[labels:end], y_test=y[labels:end])
            with worker.start(python, f"inducing.{who}", data=path, **settings) as work:
                return work() | ({"later_seconds": work()["seconds"]} if again else {})

    def cell(title: str, *where: Any, **settings: Any) -> dict[str, Any]:
        return record.cell(f"inducing/{name}/{title}", settings, functools.partial(run, *where, **settings))

    peer = os.path.abspath(FLAGS.peer_python)
    options = [{"rate": rate, "natural": natural} for rate in (0.03, 0.1, 0.3) for natural in (False, True)]
    errors = [
        cell(f"tuning/{i}", peer, "gpytorch", 12_500, 14_000, steps=300, **o)["rmse"] for i, o in enumerate(options)
    ]
    for steps in (90, 300, 900):
        cell(f"ours/{steps}", sys.executable, "ours", 14_000, None, True, max_iter=steps // STEPS_PER_ITERATION)
        cell(f"gpytorch/{steps}", peer, "gpytorch", 14_000, None, steps=steps, **options[np.argmin(errors)])


def _against(revision: str) -> None:
    record = Record("revisions", local_flags=["peer_python"])
    jobs: dict[str, Any] = {"dbn": dict, "iris": dict, "mnist": races.few_labelled_images}
    for job, data in jobs.items():
        sources = {"ours": None, revision: revision}
        contestants = {who: ("release.fit", {"job": job, "revision": source}) for who, source in sources.items()}
        race = functools.partial(races.run, races.Race(data, contestants, cold=True), sys.executable, 1)
        print(" ", record.cell(job, contestants, race))


def _alone(contestant: str, runs: int, **arguments: Any) -> dict[str, Any]:
    """The figures of the last of some runs in a new process."""
    with worker.start(sys.executable, contestant, **arguments) as work:
        return [work() for _ in range(runs)][-1]


def _draw(record: Record) -> Figure:
    """Our speed over that of the fastest peer in each race."""
    ratios = {}
    for name, race in races.RACES.items():
        if race.title and (cell := record.cells.get(f"peers/{name}")):
            peer, ratio = race.lead(cell["metrics"])
            ratios[f"{race.title} ({peer})"] = ratio
    figure = Figure(figsize=(8, 4), dpi=120, layout="constrained")
    ax = figure.add_subplot(xlabel="times as fast as the fastest peer")
    ax.bar_label(ax.barh(list(ratios)[::-1], list(ratios.values())[::-1], color="#0072B2"), fmt="%.1f×", padding=3)
    ax.axvline(1, color="0.3", linestyle="--", linewidth=1)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    program.run(main, define_flags)
