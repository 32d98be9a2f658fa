"""The tables of `experiments.benchmarks`."""

from collections.abc import Callable

import numpy as np

from experiments.benchmarks.races import RACES, SMALL
from experiments.benchmarks.scaling import GROWTH
from experiments.report.cells import ABSENT, cells, show, table


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g}" if seconds < 1000 else f"{seconds:,.0f}"


def peers() -> str:
    """Our speed over that of the fastest peer."""
    rows = []
    for name, race in RACES.items():
        if race.title and (cell := cells("benchmarks").get(f"peers/{name}")):
            peer, ratio = race.lead(cell)
            rows.append([race.title, peer, f"{ratio:.2f}"])
    return table(["Work", "Fastest peer", "Times as fast"], rows)


def contestants() -> str:
    rows = []
    for name, race in RACES.items():
        cell = cells("benchmarks").get(f"peers/{name}", {})
        for i, who in enumerate(who for who in race.contestants if who in cell):
            found = cell[who]
            outcomes = {
                "iterations": "{} iterations",
                "log_evidence": "log evidence {:.2f}",
                "validation_error": "{:.2%}",
            }
            rows.append(
                [
                    "" if i else f"`{name}`",
                    who,
                    _seconds(found["seconds"]),
                    "–".join(map(_seconds, found["range"])) if found["runs"] > 1 else "one run",
                    f"{found['seconds'] / cell['ours']['seconds']:.2f}",
                    "included" if race.cold else f"{found['warm_up']:.1f}",
                    f"{found['peak_gib']:.1f}",
                    "".join(text.format(found[key]) for key, text in outcomes.items() if key in found),
                ]
            )
    return table(
        ["`--races`", "Contestant", "Seconds", "Range", "Over ours", "Warm-up, s", "Peak GiB", "Outcome"], rows
    )


def stages() -> str:
    found = cells("benchmarks").get("peers/few_labels", {}).get("ours, defaults")
    if not found:
        return "None has been measured.\n"
    parts = found["stages"] | {"the teacher's GPs, and all else": found["seconds"] - sum(found["stages"].values())}
    return table(["Stage", "Seconds"], [[stage, _seconds(seconds)] for stage, seconds in parts.items()])


def small() -> str:
    rows = []
    counts = {
        "sets": "{} of them compile",
        "reads": "{} blocking reads",
        "entries": "{} programs kept",
        "rivals": "{} rivals",
        "sent": "{:,} arrays sent",
        "values": "{:,} values in all",
    }
    for name, race in SMALL.items():
        if cell := cells("benchmarks").get(f"small/{name}"):
            ours, peer = cell["ours"], cell.get("peer")
            # A new process is cold every time.
            cold = ours["seconds"] + ours["warm_up"] * (name not in ("process", "cached", "help"))
            warm = _seconds(ours["seconds"]) if name in ("sizes", "flowers", "choice") else ABSENT
            beside = [_seconds(peer["seconds"]), f"{cold / peer['seconds']:.2f}"] if peer else [ABSENT] * 2
            figures = (peer or {}) | ours
            counted = ", ".join(text.format(figures[key]) for key, text in counts.items() if key in figures)
            rows.append([race.title, _seconds(cold), warm, *beside, counted])
    return table(["Work", "Cold, s", "Warm, s", "Peer, s", "Cold over the peer", "Counted"], rows)


def accelerator() -> str:
    rows = []
    for name, cell in cells("accelerator").items():
        seconds = [_seconds(cell[run]) if run in cell else ABSENT for run in ("first", "later")]
        outcome = cell.get("failure") or (f"error {cell['error']:.3f}" if "error" in cell else "")
        rows.append([f"`{name}`", cell["device"], *seconds, outcome])
    header = ["Work", "Device", "First run, s", "Later runs, s", "Outcome"]
    return table(header, rows) if rows else "None has been measured.\n"


def sweep() -> str:
    ways = {"loop": "A loop of fits", "grid": "`sweep(halving=False)`", "halving": "`sweep`"}
    found = {way: cells("benchmarks").get(f"sweep/{way}", {}) for way in ways}
    if not all(found.values()):
        return "None has been measured.\n"
    rows = [
        [
            ways[way],
            _seconds(cell["seconds"]),
            f"{found['loop']['seconds'] / cell['seconds']:.2f}",
            cell["epoch_compilations"],
            f"{cell['validation_error']:.2%}",
            f"{cell['other_error']:.2%}",
        ]
        for way, cell in found.items()
    ]
    header = ["Way", "Seconds", "Times as fast", "Compilations of the epoch", "Validation error", "Error on other rows"]
    return table(header, rows)


def streaming() -> str:
    rows = []
    for name, cell in cells("benchmarks").items():
        if name.startswith("streaming/"):
            documents, peak = int(name.partition("/")[2]), show(np.array([cell["peak_gib"]]), ".1f")
            rows.append([f"{documents:,}", f"{cell['seconds']:.0f}", f"{1e6 * cell['seconds'] / documents:.0f}", peak])
    return table(["Documents", "Seconds", "µs for each", "Peak GiB"], rows)


def reading() -> str:
    rows = []
    for digits in (5, 17):
        found = [cells("benchmarks").get(f"reading/{digits}/{who}") for who in ("ours", "pandas")]
        rows += [[digits, *(f"{cell[m]:.1f}" for m in ("seconds", "memory") for cell in found if cell)]] * all(found)
    return table(["Digits", "Ours, s", "`pandas.read_csv`, s", "Our memory over the array's", "That of pandas"], rows)


def growth() -> str:
    """For each dimension at ten times its size, the factors by which time and memory grew."""
    rows = []
    for estimator, (sizes, powers) in GROWTH.items():
        usual = cells("benchmarks").get(f"growth/{estimator}/usual")
        for name, power in powers.items():
            if usual and (grown := cells("benchmarks").get(f"growth/{estimator}/{name}")):
                part = "predict" if name == "test" else "fit"
                times = f"{_seconds(usual[part])} → {_seconds(grown[part])}"
                rows.append(
                    [
                        estimator,
                        f"{10 * sizes[name]:,} {name.replace('test', 'test points')}",
                        times,
                        f"{grown[part] / usual[part]:.1f}",
                        f"{10**power:,}",
                        f"{usual['peak_gib']:.1f} → {grown['peak_gib']:.1f}",
                    ]
                )
    return table(["Estimator", "Grown to", "Seconds", "Factor", "The mathematics", "Peak GiB"], rows)


def inducing_race() -> str:
    def figures(name: str, who: str, steps: int) -> list[str]:
        cell = cells("benchmarks")[f"inducing/{name}/{who}/{steps}"]
        later = f" ({_seconds(cell['later_seconds'])})" if "later_seconds" in cell else ""
        return [_seconds(cell["seconds"]) + later, f"{cell['rmse']:.3f}", f"{cell['log_density']:.2f}"]

    rows = [
        [name, steps, *figures(name, "ours", steps), *figures(name, "gpytorch", steps)]
        for name in ("pole", "elevators")
        for steps in (90, 300, 900)
    ]
    measures = "RMSE", "Log density"
    return table(["Table", "Steps", "Our seconds", *measures, "GPyTorch's seconds", *measures], rows)


def million() -> str:
    cell = cells("benchmarks")["million"]
    row = _seconds(cell["seconds"]), f"{cell['peak_gib']:.1f}", f"{cell['rmse']:.3f}", f"{cell['coverage']:.1%}"
    return table(["Seconds", "Peak GiB", "RMSE", "Coverage"], [row])


TABLES: dict[str, Callable[[], str]] = {
    make.__name__: make for make in (peers, contestants, stages, small, accelerator, sweep, streaming, reading, growth)
} | {"inducing race": inducing_race, "million": million}
