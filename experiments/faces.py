"""Table 1 and Figures 2 and 3 of the DBN paper: the orientation of a face patch, in degrees."""

import functools

import numpy as np
from absl import flags

from drbm_gp import plots
from drbm_gp.estimators import DBN, GPRegressor
from drbm_gp.io import datasets
from experiments.benchmarks.worker import peak_memory_gib
from experiments.common import gp_table, program
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

_SHAPE = (28, 28)


def define_flags() -> None:
    gp_table.define_flags()
    program.define_subset("panels", ("clean", "occluded"), "The versions of the patches.")
    flags.DEFINE_bool("figures", True, "Draw Figures 2 and 3.")


def make_task(panel: str, faces: datasets.Faces) -> Task:
    """The task on raw pixels: 30 people to train on, and 10 others to test on."""
    return Task(panel, GPRegressor, faces.x_train, faces.y_train, faces.x_test, faces.y_test, faces.x_train)


def main() -> None:
    record, samples = Record("faces"), []
    for panel in FLAGS.panels:
        faces = datasets.rotated_faces(occluded=panel == "occluded", seed=FLAGS.seed)
        task = make_task(panel, faces)
        samples += [faces.x_train[:12], faces.x_test[:12]]
        if panel == "clean" and "fine" in FLAGS.models:
            record.cell("clean/end_to_end", [task.gp(), task.dbn, FLAGS.labels], functools.partial(_end_to_end, task))
        gp_table.run(record, task)
        if panel == "clean" and "fine" in FLAGS.models:
            grouped = functools.partial(task.fit_and_evaluate, task.gp(), True, groups=faces.person_train)
            gp_table.column(record, task, "grouped/spherical", [task.gp(), task.dbn], grouped)
            single = task.gp(precision="float32")
            compute = functools.partial(task.fit_and_evaluate, single, True)
            gp_table.column(record, task, "float32/spherical", [single, task.dbn], compute)
            if FLAGS.figures:
                _draw(record, task)
    if FLAGS.figures:
        rows = [f"{panel}, {part}" for panel in FLAGS.panels for part in ("training", "test")]
        record.figure("faces_patches", plots.image_grid(np.concatenate(samples), _SHAPE, 12, rows))


def _end_to_end(task: Task) -> dict[str, float]:
    """One call of `fit` with nothing cached, as a user would make it. It runs first, so the peak is its own."""
    rows = task.draw(max(map(int, FLAGS.labels)), 0)
    unlabeled = np.delete(task.x, rows, axis=0)
    model = task.gp(network=task.dbn).fit(task.x[rows], task.y[rows], X_unlabeled=unlabeled)
    return task.evaluate(model) | {"labels": len(rows), "peak_gib": peak_memory_gib()}


def _draw(record: Record, task: Task) -> None:
    rows = task.draw(max(map(int, FLAGS.labels)), 0)
    ard = task.gp(ard=True, fine_tune=False)
    on_pixels, on_features = (task.fit(ard, rows, deep) for deep in (False, True))
    beta = {"pixels": on_pixels.hyperparameters_.beta, "DBN features": on_features.hyperparameters_.beta}
    record.figure("faces_length_scales", plots.length_scale_histogram(beta))
    most_relevant = task.network.transform(task.x_test)[:, np.argsort(beta["DBN features"])[:2]]
    record.figure("faces_features", plots.feature_scatter(most_relevant, task.x_test, _SHAPE))


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPRegressor])
