"""Table 3 of the DBN paper: two topics of Reuters stories, from word counts, through a constrained Poisson layer."""

import dataclasses
import functools

import numpy as np
from absl import flags

from drbm_gp.estimators import DBN, GPClassifier
from drbm_gp.io import datasets
from experiments.common import gp_table, program
from experiments.common.gp_table import Task
from experiments.common.program import FLAGS, Record

_TOPICS = ("CCAT", "ECAT", "GCAT", "MCAT")
_TEST_STORIES = 500


def define_flags() -> None:
    gp_table.define_flags()
    flags.DEFINE_enum("corpus", "subset", ["subset", "full"], "27,613 stories, or all of RCV1-v2.")
    flags.DEFINE_list("topics", ["CCAT", "ECAT"], f"Two of {', '.join(_TOPICS)}.")
    flags.register_validator("topics", lambda t: len(set(t) & set(_TOPICS)) == len(t) == 2, f"must be two of {_TOPICS}")


def make_task(corpus: str, pair: list[str]) -> Task:
    """As in the paper, 500 stories of each topic are set aside for testing. Only one-topic stories get labels."""
    counts, topics, names = datasets.reuters(corpus)  # type: ignore[arg-type]
    rng, single = np.random.default_rng(FLAGS.seed), topics.sum(axis=1) == 1
    stories = {name: rng.permutation(np.flatnonzero(single & topics[:, i])) for i, name in enumerate(names)}
    train = np.setdiff1d(np.arange(len(topics)), [rows[:_TEST_STORIES] for rows in stories.values()])
    pool = np.concatenate([stories[name][_TEST_STORIES:] for name in pair])
    test = np.concatenate([stories[name][:_TEST_STORIES] for name in pair])
    y = topics[:, list(names).index(pair[1])].astype(int)
    name = "_".join([corpus, *pair])
    return Task(name, GPClassifier, counts[pool], y[pool], counts[test], y[test], counts[train], y[pool], (1000, 1000))


def main() -> None:
    record, task = Record("reuters"), make_task(FLAGS.corpus, FLAGS.topics)
    gp_table.run(record, task)
    if "fine" in FLAGS.models and "spherical" in FLAGS.kernels:
        deeper = dataclasses.replace(task, hidden_sizes=(1000, 1000, 1000))
        compute = functools.partial(deeper.fit_and_evaluate, deeper.gp(), True)
        gp_table.column(record, deeper, "defaults/spherical", [deeper.gp(), deeper.dbn], compute)


if __name__ == "__main__":
    program.run(main, define_flags, [DBN, GPClassifier])
