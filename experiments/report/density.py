"""The tables of the experiments `likelihood`, `belief_net`, `imputation` and `proteins`."""

from collections.abc import Callable

from experiments.report.cells import ABSENT, cells, show, table, values

_METHODS = {
    "cd": "CD-1",
    "cd_sparse": "CD-1, sparse",
    "uncentred": "Persistent",
    "uncentred_sparse": "Persistent, sparse",
    "centred": "Persistent, centred",
    "centred_sparse": "Persistent, centred, sparse",
    "density": "Persistent, centred, 10 steps, 50 epochs",
}
_TABLES = {"mnist": "MNIST", "elevators": "Elevators", "pole": "Pole", "gas_kind": "Gas sensors"}


def _estimates(cell: dict) -> list[str]:
    return [f"{cell[way]:.2f} ± {cell[f'{way}_error']:.2f}" for way in ("forward", "reverse")]


def likelihood() -> str:
    rows = [
        [title, *_estimates(cell), f"{cell['activity']:.2f}", f"{cell['error']:.1%}"]
        for name, title in _METHODS.items()
        if (cell := cells("likelihood").get(name))
    ]
    return table(["Training", "Test log p(x), forward", "Reverse", "Mean activity", "Error on its features"], rows)


def stacks() -> str:
    ways = "cd", "uncentred", "centred"
    errors = (show(values("likelihood", f"stacks/{way}", "error"), ".1%") for way in ways)
    return table(["Three layers", *(_METHODS[way] for way in ways)], [["Error on the top one", *errors]])


def belief_net() -> str:
    titles = {"1": "784-500", "2": "784-500-800", "2_up_down": "784-500-800, up-down", "3": "784-500-800-500"}
    rows = [
        [
            title,
            f"{cell['variational_forward']:.2f}",
            *_estimates(cell | {way: cell[f"weighted_{way}"] for way in ("forward", "reverse")}),
            f"{cell['error']:.1%}",
        ]
        for name, title in titles.items()
        if (cell := cells("belief_net").get(name))
    ]
    return table(["Layers", "Variational, forward", "Importance-weighted, forward", "Reverse", "A GP's error"], rows)


def annealing() -> str:
    cell = cells("likelihood")["small"]
    return table(
        ["Nats", "Exact", "Forward", "Reverse"], [["log Z, 784×20", f"{cell['exact']:.2f}", *_estimates(cell)]]
    )


def imputation() -> str:
    ways = ("rbm", "rmse"), ("rbm", "gaussian"), ("neighbours", "rmse"), ("iterative", "rmse")
    tasks = {"mnist_complete": "MNIST, learnt from complete rows"} | _TABLES
    rows = [
        [title, *(show(values("imputation", f"{name}/{way}", metric), ".3f") for way, metric in ways)]
        for name, title in tasks.items()
    ]
    return table(
        ["RMSE of the hidden values", "`DBN.impute`", "One Gaussian", "`KNNImputer`", "`IterativeImputer`"], rows
    )


def proteins() -> str:
    def spearman(name: str) -> str:
        return show(values("proteins", name, "spearman"), ".3f")

    unlabelled = {"independent": "Independent sites", "rbm": "The RBM's score"}
    labelled = {"ridge": "Ridge on one-hot sequences and that score", "gp": "A GP on the RBM's scores and features"}
    rows = [
        [title, show(values("proteins", name, "all_mutants"), ".3f"), spearman(name), ABSENT, ABSENT]
        for name, title in unlabelled.items()
    ]
    rows += [[t, ABSENT, ABSENT, spearman(f"{name}/100"), spearman(f"{name}/500")] for name, t in labelled.items()]
    return table(["Spearman correlation", "No labels, all mutants", "No labels", "100 labels", "500 labels"], rows)


TABLES: dict[str, Callable[[], str]] = {
    f.__name__: f for f in (likelihood, belief_net, stacks, annealing, imputation, proteins)
}
