import subprocess
import sys
import types
import warnings
from pathlib import Path

import pytest
from absl import flags

from drbm_gp.cli.estimator_flags import arguments
from drbm_gp.cli.training_flags import EVERY_MODEL


@pytest.fixture
def demo(monkeypatch):
    """A stand-in for the demo, whose `run` the test sets."""
    module = types.ModuleType("drbm_gp.cli.demo")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--help", 0, "pretrain"),
        ("fit --helpfull", 0, "--hidden_sizes"),
        ("sample --help", 0, "--image_shape"),
        ("fit --train=a.csv", 2, "--out must be given"),
        ("fit --train=a.csv --out=b --model=gp_regressor --n_hidden=3", 2, "does not apply"),
        ("pretrain --unlabeled=a.csv --out=b --epochs=many", 2, "whole number"),
        ("sweep --model=dbn --train=a.csv --grid=epoch=1,2 --out=b", 2, "did you mean epochs"),
    ],
)
def test_help_and_usage_errors_import_nothing_heavy(line, status, said):
    command = [sys.executable, "-X", "importtime", "-m", "drbm_gp.cli", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "drbm_gp.cli.app" in imported
    assert not imported & {"jax", "sklearn", "pandas", "numpy"}
    assert result.returncode == status and said in result.stdout + result.stderr


@pytest.mark.parametrize("estimator", EVERY_MODEL.values())
def test_help_lists_every_argument(cli, estimator):
    text = cli("fit --helpfull").out
    for argument in vars(estimator()):
        assert f"--{argument}\n" in text or f"--[no]{argument}\n" in text or argument == "candidates"
    assert [argument.name for argument in arguments(estimator).values() if not argument.help] == []
    assert "train" not in flags.FLAGS


@pytest.mark.parametrize("command", ["fit", "sweep", "pretrain"])
def test_the_short_help_has_about_a_dozen_flags_in_groups(cli, command):
    text = cli(f"{command} --help").out
    assert text.count("\n  --") <= 16 and "\nData:\n" in text and "--recipe" in text and "--helpfull" in text


FIT = "fit --model=gp_regressor --train=train.csv --target=y --ignore=kind --out=never"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fitt", 2, "did you mean fit?"),
        ("fit --model=gp_regressor", 2, "--train and --out must be given"),
        (f"{FIT} --model=gp_regresor", 2, "did you mean gp_regressor?"),
        (f"{FIT} --hidden-sizes=3", 2, "did you mean --hidden_sizes?"),
        (f"{FIT} --epochs=many", 2, "--epochs=many must be a whole number"),
        (f"{FIT} --target", 2, "Missing value for flag --target"),
        (f"{FIT} --flagfile=absent", 2, "absent"),
        ("fit --train=train.csv --target=y --ard --out=never", 2, "--ard does not apply without --model"),
        (f"{FIT} --figure=f.png", 2, "--figure does not apply"),
        (f"{FIT} --n_hidden=3", 2, "--n_hidden does not apply to --model=gp_regressor"),
        (f"{FIT} --model=rbm_classifier --noise=a", 2, "--noise does not apply"),
        (f"{FIT} --model=rbm_classifier --hidden_sizes=3", 2, "--hidden_sizes does not apply"),
        (f"{FIT} --network=n --epochs=3", 2, "--epochs does not apply with --network"),
        (f"{FIT} --network=n --hidden_sizes=3", 2, "--hidden_sizes does not apply with --network"),
        (f"{FIT} --fine_tune_steps=5", 2, "--fine_tune_steps needs a network"),
        (f"{FIT} --out=train.csv", 2, "--out would overwrite train.csv"),
        (f"{FIT} --out=absent/model --train=absent.csv", 1, "absent/model"),
        (f"{FIT} --train=absent.csv", 1, "absent.csv: No such file or directory"),
        (f"{FIT} --target=knd", 1, "did you mean 'kind'?"),
        (f"{FIT} --model=gp_classifier", 1, "40 different values in 40 rows"),
        ("predict --model_file=train.csv --data=test.csv --out=never", 1, "train.csv"),
        ("predict --model_file=m --data=test.csv --level=95", 2, "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(cli, line, status, message):
    result = cli(line, status)
    *notes, last = result.err.splitlines()
    assert last.startswith("error: ")
    assert message in last
    assert (notes, result.out) == ([], "")
    assert not Path("never").exists()


def test_demo_gets_its_path(cli, demo):
    paths = []
    demo.run = paths.append
    cli("demo")
    cli("demo --out=other.png")
    assert paths == [Path("demo.png"), Path("other.png")]


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 1, "error: out of memory"),
        (FloatingPointError("layer 1\n  diverged"), 1, "error: layer 1 diverged"),
    ],
)
def test_failures_while_running(cli, demo, error, status, line):
    def run(out):
        warnings.warn("two\nlines", stacklevel=1)
        raise error

    demo.run = run
    assert cli("demo", status).err == f"warning: two lines\n{line}\n"
