"""`python -m experiments.report` rewrites each table between `<!-- table: NAME -->` and `<!-- end -->`."""

import re

from experiments.report import (
    campaigns,
    dbn_paper,
    decisions,
    density,
    extensions,
    few_labels,
    fields,
    intervals,
    performance,
    poster,
    pretrained,
    structure,
    suite,
)
from experiments.report.cells import ABSENT, ROOT, show, table, values

_PARTS = (
    *(campaigns, dbn_paper, decisions, density, extensions, few_labels, fields, intervals, performance, poster),
    *(pretrained, structure, suite),
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def headlines() -> str:
    rows = [
        ("Face orientation in degrees, 1,000 labels: RMSE", 6.42, "faces", "clean/fine/spherical/1000", "rmse", ".2f"),
        ("Digit magnitude, 1,000 labels: RMSE", 1.03, "digits", "magnitude/fine/spherical/1000", "rmse", ".2f"),
        ("The same, 60,000 labels, with `n_inducing=1000`", ABSENT, "inducing", "60000", "rmse", ".2f"),
        ("MNIST, 100 labels and unlabelled rows: test error", ABSENT, "few_labels", "classes/ours/100", "error", ".2%"),
        (
            "20 newsgroups, 800 labels and unlabelled rows",
            "< 32.8%",
            "semi_supervised",
            "newsgroups/soft_labels",
            "error",
            ".1%",
        ),
        ("MNIST, HDRBM: test error", "1.28%", "mnist_classification", "hdrbm", "error", ".2%"),
        ("20 newsgroups, HDRBM: test error", "23.8%", "newsgroups", "hdrbm", "error", ".1%"),
    ]
    lines = [[task, paper, show(values(*cell), style)] for task, paper, *cell, style in rows]
    leads = [
        [
            "17 ordinary tables, 100 labels: loss over that of the best tuned rival",
            ABSENT,
            suite.lead(suite.SUITE, 100),
        ],
        ["The same on eight scientific tables", ABSENT, f"{fields.lead():.2f}"],
    ]
    return table(["Task", "Paper", "drbm_gp"], leads + lines)


def refreshed(page: str) -> str:
    """A page's text with its tables generated anew."""
    tables = {name: make for part in _PARTS for name, make in part.TABLES.items()} | {"headlines": headlines}
    return re.sub(
        r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", lambda m: m[1] + tables[m[2]]() + m[3], page, flags=re.S
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
