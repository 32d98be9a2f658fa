"""The HDRBM on all 61,188 newsgroup words, with an update whose cost follows the non-zeros."""

import functools
import time
from unittest import mock

from sklearn.base import clone

from drbm_gp.estimators import RBMClassifier
from experiments.common import poster, program
from experiments.common.program import Record


def main() -> None:
    record, split = Record("vocabulary"), poster.newsgroups(n_words=None)
    model = poster.classifier(n_hidden=1000, sampled_columns=1000)

    def epoch(sampled_columns: int | None) -> dict[str, float]:
        """The time between two ticks of the progress bar, which leaves out setting up and compiling."""
        ends: list[float] = []
        settings = {"sampled_columns": sampled_columns, "epochs": 2, "averaging": 0.0, "validation_fraction": 0.0}
        with mock.patch("tqdm.tqdm.update", lambda *_: ends.append(time.perf_counter())):
            clone(model).set_params(**settings).fit(split.x, split.y)
        return {"seconds": ends[1] - ends[0]}

    # The sparse fit runs first, so that the peak memory in its cell is its own.
    poster.rbm_row(record, split, "all_words", model, seeds=3)
    for name, columns in {"sparse": model.sampled_columns, "dense": None}.items():
        record.cell(f"epoch/{name}", model, functools.partial(epoch, columns))


if __name__ == "__main__":
    program.run(main, lambda: None, [RBMClassifier])
