"""A categorical RBM on the β-lactamase family scores measured mutants: with no labels, and under a GP with a few."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from absl import flags
from Bio import SeqIO
from scipy.stats import rankdata, spearmanr
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import scale
from xopen import xopen

from drbm_gp.estimators import DBN, GPRegressor
from drbm_gp.gp.kernels import Columns, Linear, Matern12, Matern52
from drbm_gp.io.alignments import ALPHABET, one_hot, read_alignment, sequence_weights
from drbm_gp.io.datasets._sources import Source, reading
from experiments.common import program
from experiments.common.networks import cached_fit
from experiments.common.program import FLAGS, Record, overrides

# Labels come from this many mutants, on which the settings were chosen too. The others are the test.
_POOL, _COMPONENTS = 1000, 6
_AMINO_ACIDS = [code for code, letter in enumerate(ALPHABET) if letter not in "-U"]
_RBM: dict[str, Any] = {
    "hidden_sizes": (200,),
    "visible": "categorical",
    "epochs": 15,
    "optimizer": "momentum",
    "learning_rate": 0.02,
    "weight_decay": 0.005,
    "sparsity": 0.0,
    "centred": True,
    "mean_field": False,
}


class Family(NamedTuple):
    """The aligned sequences, the first of which is the wild type; and each mutant's site, new residue and fitness."""

    codes: np.ndarray
    site: np.ndarray
    residue: np.ndarray
    fitness: np.ndarray

    def mutants(self, site: np.ndarray, residue: np.ndarray) -> np.ndarray:
        """The wild type with these changes, one to a row."""
        return np.where(np.arange(self.codes.shape[1]) == site[:, None], residue[:, None], self.codes[0])


def define_flags() -> None:
    flags.DEFINE_list("labels", ["100", "500"], "The numbers of labels.")
    flags.DEFINE_integer("draws", 5, "How many times the labels are drawn.", lower_bound=1)


def load_family() -> Family:
    """The mutants are in a fixed random order. Their residues are numbered as the wild type's title says."""
    with reading(Source("fields/lactamase.a2m.gz")) as path, xopen(path) as file:
        codes, wild = read_alignment(path).codes, next(SeqIO.parse(file, "fasta"))
    with reading(Source("fields/lactamase_mutants.csv")) as path:
        table = pd.read_csv(path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    first = int(wild.id.split("/")[1].split("-")[0])
    numbers = [first + i for i, letter in enumerate(wild.seq) if letter.isupper()]
    site = np.array([numbers.index(int(name[1:-1])) for name in table.mutant])
    was, residue = (np.array([ALPHABET.index(name[end]) for name in table.mutant]) for end in (0, -1))
    if np.any(codes[0, site] != was):
        raise ValueError("the mutants are not numbered as the wild type is")
    return Family(codes, site, residue, table.log_fitness.to_numpy())


def independent_sites(family: Family, weights: np.ndarray) -> np.ndarray:
    """Each mutant's log frequency over the wild type's, with one pseudo-count."""
    log_counts = np.log1p(weights @ one_hot(family.codes)).reshape(family.codes.shape[1], -1)
    return log_counts[family.site, family.residue] - log_counts[family.site, family.codes[0, family.site].astype(int)]


def describe(network: DBN, family: Family) -> list[np.ndarray]:
    """What the RBM makes of each mutant, in blocks of unit variance.

    They are its score and its site's mean score; the site's place; how the site, and how the new residue, fare among
    all single mutants; and the hidden units.
    """
    site, residue = np.array(list(itertools.product(range(family.codes.shape[1]), _AMINO_ACIDS))).T
    scan = network.score_samples(family.mutants(site, residue)).reshape(-1, len(_AMINO_ACIDS))
    own, mutants = np.searchsorted(_AMINO_ACIDS, family.residue), family.mutants(family.site, family.residue)
    sites, residues, hidden = (
        PCA(_COMPONENTS, svd_solver="full").fit_transform(part) for part in (scan, scan.T, network.transform(mutants))
    )
    scores = scale(np.c_[scan[family.site, own], scan.mean(axis=1)[family.site]])
    blocks = scores, family.site[:, None], sites[family.site], residues[own], hidden
    return [(block - block.mean(axis=0)) / np.sqrt(block.var(axis=0).sum()) for block in blocks]


def by_gp(blocks: list[np.ndarray], y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A kernel for each block."""
    ends = np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist()
    score, place, site, residue, hidden = (
        functools.partial(Columns, start=a, stop=b) for a, b in itertools.pairwise(ends)
    )
    near = place(Matern12(log_beta=-7.0))
    kernel = score(Linear() + Matern52()) + near + (site(Matern52()) + hidden(Matern52())) * residue(Matern52())
    x = np.hstack(blocks)
    return GPRegressor(kernel=kernel, standardize=False).fit(x[known], y[known]).predict(x)


def by_ridge(family: Family, score: np.ndarray, y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """On one-hot sequences and the score, which is all but free of the penalty. Five folds choose that."""
    x = one_hot(family.mutants(family.site, family.residue)).toarray()
    x = np.c_[x[:, x[known].std(axis=0) > 0], 100 * scale(score)]
    folds = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(Ridge(), {"alpha": np.geomspace(0.03, 300, 9)}, scoring="neg_mean_squared_error", cv=folds)
    return search.fit(x[known], y[known]).predict(x)


def main() -> None:
    record, family = Record("proteins"), load_family()
    weights, dbn = sequence_weights(family.codes), DBN(**_RBM | {"random_state": FLAGS.seed} | overrides(DBN))

    def judge(found: np.ndarray) -> dict[str, float]:
        return {"spearman": spearmanr(found[_POOL:], family.fitness[_POOL:])[0]}

    network = cached_fit(dbn, family.codes, sample_weight=weights)
    score, blocks = network.score_samples(family.mutants(family.site, family.residue)), describe(network, family)
    for name, found in {"independent": independent_sites(family, weights), "rbm": score}.items():
        figures = judge(found) | {"all_mutants": spearmanr(found, family.fitness)[0]}
        record.cell(name, dbn, figures.copy)
    for labels, draw in itertools.product(map(int, FLAGS.labels), range(FLAGS.draws)):
        known, y = np.random.default_rng([FLAGS.seed, labels, draw]).choice(_POOL, labels, False), 0 * family.fitness
        y[known] = rankdata(family.fitness[known])
        ways = {"gp": functools.partial(by_gp, blocks), "ridge": functools.partial(by_ridge, family, score)}
        for name, way in ways.items():
            record.cell(f"{name}/{labels}/{draw}", dbn, functools.partial(judge, way(y, known)))


if __name__ == "__main__":
    program.run(main, define_flags, [DBN])
