"""`score`, `impute` and `sample`, on a mixed table, an alignment and images."""

import io

import numpy as np
import pandas as pd
import pytest

from drbm_gp import load


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.slow
def test_a_mixed_table_with_gaps(cli, folder):
    rng = np.random.default_rng(0)
    north = np.arange(120) % 2 == 0
    table = pd.DataFrame({"id": [f"{i:04}" for i in range(120)], "site": np.where(north, "north", "south")})
    table["depth"], table["heat"] = (np.round(level * north + rng.normal(size=120), 2) for level in (20, -30))
    table.loc[:1, "site"], table.loc[2:3, "depth"] = None, np.nan
    table.to_csv(folder / "gaps.csv", index=False, sep=";", decimal=",")
    cli("pretrain --unlabeled=gaps.csv --keep=id --visible=mixed --hidden_sizes=8 --epochs=300 --out=mixed")
    assert load(folder / "mixed").scaling_.families == ["categorical", "gaussian", "gaussian"]

    filled = read(cli("impute --model_file=mixed --data=gaps.csv").out, decimal=",", dtype={"id": str})
    pd.testing.assert_frame_equal(filled[4:], table[4:], check_dtype=False)
    assert list(filled.site[:2]) == ["north", "south"] and filled.depth[2:4].tolist() == pytest.approx([20, 0], abs=4)

    (folder / "odd.csv").write_text("id,site,depth,heat\nusual,north,20,-30\nodd,south,20,-30\n")
    scores = read(cli("score --model_file=mixed --data=odd.csv").out, index_col="id").score
    assert scores["usual"] > scores["odd"] + 1
    drawn = read(cli("sample --model_file=mixed --n=200 --steps=20").out)
    assert list(drawn) == ["site", "depth", "heat"] and ((drawn.site == "north") == (drawn.depth > 10)).mean() > 0.9
    assert "not images" in cli("sample --model_file=mixed --figure=s.png", 2).err


@pytest.mark.slow
def test_an_alignment(cli, folder):
    family = ["MKVLW", "MRILF"] * 10 + ["MKVLW"] * 20
    (folder / "family.a2m").write_text("".join(f">s{i}\n.{sequence}\n" for i, sequence in enumerate(family)))
    said = cli("pretrain --unlabeled=family.a2m --hidden_sizes=6 --epochs=400 --out=family").err
    assert "40 sequences of 5 sites, which weigh as much as 2" in said
    (folder / "query.fasta").write_text(">native\nMRILF\n>chimera\nMRVLF\n>unknown\nMXILF\n")
    scores = read(cli("score --model_file=family --data=query.fasta").out, index_col="id").score
    assert scores["native"] > scores["chimera"] + 1
    assert cli("impute --model_file=family --data=query.fasta").out.endswith(">unknown\nMRILF\n")
    assert np.isin(cli("sample --model_file=family --n=50 --steps=5").out.split()[1::2], family).mean() > 0.8
    assert "takes aligned sequences" in cli("score --model_file=family --data=train.csv", 1).err

    (folder / "fitness.txt").write_text("".join(f"{1.5 * (sequence[1] == 'K')}\n" for sequence in family))
    cli("fit --train=family.a2m --labels=fitness.txt --model=gp_regressor --network=family --nofine_tune --out=fitness")
    found = read(cli("predict --model_file=fitness --data=family.a2m").out)
    assert found.id[0] == "s0" and found.prediction[:2].tolist() == pytest.approx([1.5, 0], abs=0.1)
    assert "takes a DBN" in cli("sample --model_file=fitness", 2).err


def test_a_sheet_of_images_and_weights_from_a_column(cli, folder):
    np.savez(folder / "images.npz", X=np.tile([[1.0] * 6, [0.0] * 6], (10, 1)), w=np.tile([1.0, 0.0], 10))
    cli("pretrain --unlabeled=images.npz --sample_weight=w --visible=bernoulli --hidden_sizes=2 --epochs=1 --out=ink")
    assert cli("sample --model_file=ink --n=9 --steps=2 --figure=s.png --image_shape=2x3 --out=s.npy").out == ""
    assert (folder / "s.png").stat().st_size and np.load(folder / "s.npy").mean() > 0.9
