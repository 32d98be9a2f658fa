import gzip

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from drbm_gp.io.alignments import ALPHABET, read_alignment, sequence_weights
from drbm_gp.io.examples import Reader

CLEAN = ">a one\nMKV-LW\n>b\nMRVALW\n"
CODES = [[ALPHABET.index(letter) for letter in sequence] for sequence in ("MKV-LW", "MRVALW")]
TWINS = {
    "clean": CLEAN.encode(),
    "wrapped": b">a one\nMKV\n-LW\n\n>b\nMRV\nALW",
    "spaced": b"\n>a one\nMKV -LW\n>b\nMRV ALW \n",
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "a2m": b">a one\nhpMK..V-LW\n>b\n..MRggVALW\n",
    "a3m": b"#6\t1\n>ss_pred\nCCHHHC\n>a_consensus\nMkvxlW\n>ss_conf\n987789\n>a one\nMKV-LW\n>b\nMRggVALW\n",
    "lower case": b">a one\nmkv-lw\n>b\nmrvalw\n",
    "masked": b">a one\nMKV-LW\n>b\nMRvaLW\n",
    "dots": b">a one\nMKV.LW\n>b\nMRVALW\n",
    "stops": b">a one\nMKV-LW*\n>b\nMRVALW\n",
}


@pytest.mark.parametrize("twin", TWINS)
def test_an_alignment_as_its_tools_write_it(tmp_path, twin):
    (path := tmp_path / "family").write_bytes(TWINS[twin])
    titles, codes = read_alignment(path)
    assert titles == ["a one", "b"] and codes.tolist() == CODES
    assert Reader(coded=True).unlabeled(path)[0].tolist() == CODES


@pytest.mark.parametrize("sequences", [("ac-tg", "acg-g"), ("MK.LVE", "MKAL.E"), ("ACgtAC", "ACGTac")])
def test_lower_case_and_dots_that_differ_between_aligned_records_are_no_insertions(tmp_path, sequences):
    (path := tmp_path / "a.fa").write_text("".join(f">s\n{sequence}\n" for sequence in sequences))
    expected = [[ALPHABET.index(letter) for letter in s.upper().replace(".", "-")] for s in sequences]
    assert read_alignment(path).codes.tolist() == expected


def test_a_table_below_many_comments_is_told_from_an_alignment(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"# a comment  \r\n" * 60 + b"year,co2\r\n1,2.5\r\n2,3.5\r\n")
    assert Reader().unlabeled(path)[0].shape == (2, 2)


def test_n_is_unknown_among_nucleotides_and_x_among_amino_acids(tmp_path):
    (path := tmp_path / "a.fa").write_text(">a\nACGTN\n>b\nAC-TA\n")
    np.testing.assert_array_equal(read_alignment(path).codes, [[1, 2, 3, 4, np.nan], [1, 2, 0, 4, 1]])
    path.write_text(">a\nNXLW\n")
    assert np.isnan(read_alignment(path).codes).tolist() == [[False, True, False, False]]


def test_a_model_without_categorical_units_gets_indicators(tmp_path):
    (path := tmp_path / "a.fa").write_text(CLEAN)
    assert Reader().unlabeled(path)[0].toarray().reshape(2, 6, -1).argmax(axis=2).tolist() == CODES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nMKV\n>b\nMK\n", "'b' has 2 sites and the first has 3; align"),
        (">a\nMKV\n>b\n", "'b' has 0 sites"),
        (">a\nMKV\n>b\nM1V\n", "record 'b' holds '1'"),
        ("MKV\n", "no record"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    (path := tmp_path / "a.fasta").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_alignment(path)


def test_a_table_whose_first_name_begins_like_a_record_is_a_table(tmp_path):
    (path := tmp_path / "a.csv").write_text(">50,mass\n1,2.5\n0,3.5\n")
    assert list(Reader().unlabeled(path)[0].columns) == [">50", "mass"]


def test_weights_are_one_over_the_number_of_near_copies():
    codes = np.random.default_rng(0).integers(2, size=(1100, 10))
    np.testing.assert_allclose(sequence_weights(codes), 1 / (cdist(codes, codes, "hamming") < 0.25).sum(axis=1))


@pytest.mark.parametrize(
    ("text", "titles", "sequences"),
    [
        (">S1_consensus\nMKV\n>S2\nMKL\n", ["S1_consensus", "S2"], ["MKV", "MKL"]),
        (">a\nMKVLA*\n>b\nMKVL*-\n", ["a", "b"], ["MKVLA?", "MKVL?-"]),
        (">a\nACGTRY\n>b\nACGTKM\n", ["a", "b"], ["ACGT??", "ACGT??"]),
        (
            "# STOCKHOLM 1.0\n#=GF ID x\na/1-4 MKa.V\nb/1-3 M-..V\n#=GC RF xx..x\n//\n",
            ["a/1-4", "b/1-3"],
            ["MKV", "M-V"],
        ),
        ("CLUSTAL W (1.83) multiple sequence alignment\n\n\na   MKV\nb   M-V\n    * *\n", ["a", "b"], ["MKV", "M-V"]),
    ],
)
def test_what_other_tools_write(tmp_path, text, titles, sequences):
    (tmp_path / "t").write_text(text)
    found = read_alignment(tmp_path / "t")
    letters = ["".join("?" if np.isnan(code) else ALPHABET[int(code)] for code in row) for row in found.codes]
    assert (found.titles, letters) == (titles, sequences)
