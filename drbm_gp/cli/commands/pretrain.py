"""`drbm-gp pretrain`."""

import numpy as np
from absl import flags

from drbm_gp.cli import console, runtime
from drbm_gp.cli.estimator_flags import arguments, given
from drbm_gp.cli.models import build_dbn, make_reader, save_model, wants_codes
from drbm_gp.cli.parsing import UsageError
from drbm_gp.estimators import DBN
from drbm_gp.io.alignments import sequence_weights


def run(values: flags.FlagValues) -> None:
    texts, writer, weights = given(values, arguments(DBN)), runtime.join_hosts(values), None
    reader = make_reader(values, wants_codes(texts))
    with console.unless_it_fails():
        if values.sample_weight:
            examples = reader.training(values.unlabeled, values.sample_weight, numeric=True)
            if examples.X_unlabeled is not None:
                raise ValueError(f"{values.unlabeled}: some rows have no weight in {values.sample_weight!r}")
            X, schema, weights = examples.X, examples.schema, examples.y
        else:
            X, schema = reader.unlabeled(values.unlabeled)
        if schema.coded:
            weights = sequence_weights(X, values.identity)
            console.say(f"{len(X):,} sequences of {X.shape[1]:,} sites, which weigh as much as {np.sum(weights):,.0f}")
        elif values["identity"].present:
            raise UsageError(f"--identity is for categorical units on an alignment, and {values.unlabeled} is none")
    network = build_dbn(texts, schema).fit(X, sample_weight=weights)
    if writer:
        save_model(network, schema, values.out, "pretrain", values)
