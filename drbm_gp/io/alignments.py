"""Multiple sequence alignments in FASTA, A2M, A3M, Stockholm and Clustal, as a code for each site."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import scipy.sparse
from jaxtyping import Float

from drbm_gp.io.text import read_lines, readable, unpacked

__all__ = ["ALPHABET", "Alignment", "read_alignment", "sequence_weights"]

# A residue's code is its place here. Nucleotides come first, so that their alignments need few states.
ALPHABET = "-ACGTUDEFHIKLMNPQRSVWY"
ALIGNMENTS = "fasta", "stockholm", "clustal"
_SUFFIXES = "fasta", "fas", "fa", "faa", "fna", "afa", "mfa", "a2m", "a3m"
_RECORD = re.compile(rb"\s*+(?:[#;][^\n]*+\s++)*+>[^\n]*+\s++[A-Za-z.*~-][A-Za-z.*~ -]++\r?$", re.MULTILINE)
_CLUSTAL = re.compile(rb"CLUSTAL |(MUSCLE|Kalign|PROBCONS|MSAPROBS)\b[^\n,;\t]*\n\s*\n")
# HH-suite keeps these annotations among the sequences.
_ANNOTATIONS = "ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_dssp", "aa_pred"

Codes = Float[np.ndarray, "sequences sites"]


class Alignment(NamedTuple):
    """The records' titles, and their places in `ALPHABET`, with NaN for an unknown residue such as X."""

    titles: list[str]
    codes: Codes


def read_alignment(path: str | os.PathLike[str]) -> Alignment:
    """Reads a file, compressed or not. The insertions of A2M and A3M, in lower case and dots, are left out."""
    with unpacked(Path(path)) as file:
        kind = alignment_format(file.read(1 << 16), "fasta") or "fasta"
        file.seek(0)
        return parse_alignment(read_lines(file, Path(path)), Path(path), kind)


def sequence_weights(codes: Codes, identity: float = 0.8) -> Float[np.ndarray, " sequences"]:
    """One over the number of sequences that agree with each at this share of the sites or more, itself included.

    >>> from drbm_gp.io.alignments import sequence_weights
    >>> sequence_weights(np.array([[0, 1, 2, 3, 4], [0, 1, 2, 3, 0], [1, 1, 1, 1, 1]])).tolist()
    [0.5, 0.5, 1.0]
    """
    if not 0 < identity <= 1:
        raise ValueError(f"identity must be above 0 and at most 1, not {identity!r}")
    x = one_hot(np.asarray(codes, float))
    x, least = x[:, np.unique(x.indices)].toarray(), identity * np.shape(codes)[1] - 1e-6
    alike = [np.sum(x[start : start + 1024] @ x.T >= least, axis=1) for start in range(0, len(x), 1024)]
    return 1 / np.maximum(np.concatenate(alike), 1)


def one_hot(codes: Codes) -> scipy.sparse.csr_matrix:
    """An indicator for each site and state. An unknown residue sets none."""
    (rows, sites), states = (
        np.nonzero(~np.isnan(codes)),
        int(np.fmax.reduce(codes, None, initial=len(ALPHABET) - 1)) + 1,
    )
    places = rows, sites * states + codes[rows, sites].astype(int)
    return scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), places), (len(codes), codes.shape[1] * states))


def alignment_format(head: bytes, suffix: str) -> str | None:
    """That of a file with this beginning and suffix, if it is an alignment."""
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    if head.startswith(b"# STOCKHOLM") or _CLUSTAL.match(head):
        return "stockholm" if head.startswith(b"#") else "clustal"
    return "fasta" if suffix in _SUFFIXES or _RECORD.match(head) else None


def parse_alignment(lines: Iterable[str], path: Path, kind: str) -> Alignment:
    """The records in the lines of a file."""
    records = _fasta_records(lines, path) if kind == "fasta" else _block_records(lines, path, kind)
    if not records:
        raise ValueError(f"{path} has no record, which would begin with '>'")
    titles, whole = [title for title, _ in records], [sequence for _, sequence in records]
    if len(set(map(len, whole))) > 1 or all(sequence.endswith("*") for sequence in whole):
        whole = [sequence.removesuffix("*") for sequence in whole]
    sequences = [re.sub("[a-z.]", "", sequence) for sequence in whole] if _has_insertions(whole, path) else whole
    for title, sequence in zip(titles, sequences, strict=True):
        if not 0 < len(sequence) == len(sequences[0]):
            raise ValueError(
                f"{path}: record {title!r} has {len(sequence)} sites and the first has {len(sequences[0])}; "
                "align the sequences"
            )
    letters = np.array([sequence.upper() for sequence in sequences]).view(np.uint32).reshape(len(titles), -1)
    residues = letters[~np.isin(letters, list(b"-.~"))]
    nucleotides = np.isin(residues, list(b"ACGTUN")).sum() >= len(residues) / 2
    unknown = "NRYSWKMBDHVX?" if nucleotides and np.isin(residues, list(b"ACGTUNRYSWKMBDHVX?")).all() else "BJOXZ?*"
    table = {letter: ALPHABET.index(letter) for letter in ALPHABET} | dict.fromkeys(".~", 0)
    found, places = np.unique(letters, return_inverse=True)
    for letter in (letter for letter in map(chr, found) if letter not in table and letter not in unknown):
        raise ValueError(f"{path}: record {titles[np.argmax((letters == ord(letter)).any(axis=1))]!r} holds {letter!r}")
    codes = np.array([np.nan if letter in unknown else table[letter] for letter in map(chr, found)], np.float32)
    return Alignment(titles, codes[places].reshape(letters.shape))


def _fasta_records(lines: Iterable[str], path: Path) -> list[tuple[str, str]]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    text = io.StringIO("".join(line for line in lines if not line.startswith(("#", ";"))))
    records = [(title, "".join(sequence.split())) for title, sequence in SimpleFastaParser(text)]
    # HH-suite adds a consensus. Elsewhere that is the name of a sample's own sequence.
    is_a3m = ".a3m" in map(str.lower, path.suffixes) or any(title.startswith(_ANNOTATIONS) for title, _ in records)
    added = re.compile("|".join(_ANNOTATIONS) + r"|\S*_consensus(\s|$)" * is_a3m)
    return [record for record in records if not added.match(record[0])]


def _block_records(lines: Iterable[str], path: Path, kind: str) -> list[tuple[str, str]]:
    from Bio import AlignIO

    # Biopython would make gaps of the dots beside insertions.
    marked = (re.sub(r"(?<=\s)[A-Za-z.~*-]++\s*$", lambda found: found[0].replace(".", "_"), line) for line in lines)
    with readable(path, kind):
        found = AlignIO.read(io.StringIO("".join(marked)), kind)
    return [(record.id, str(record.seq).replace("_", ".")) for record in found]


def _has_insertions(sequences: list[str], path: Path) -> bool:
    """Whether lower case and dots are insertions. Other tools write them for masked residues and gaps, or for all."""
    marks = {re.sub("[^.]", "-", re.sub("[a-z]", ".", sequence)) for sequence in sequences}
    named = not {".a2m", ".a3m"}.isdisjoint(map(str.lower, path.suffixes))
    ragged = len(set(map(len, marks))) > 1
    return any(re.search("[A-Z]", sequence) for sequence in sequences) and (named or ragged or len(marks) == 1)


def write_fasta(titles: Sequence[str], codes: Codes, file: TextIO) -> None:
    """One line for each title, and one for its sequence."""
    letters = np.array(list(ALPHABET))[codes.astype(int)]
    file.writelines(f">{title}\n{''.join(row)}\n" for title, row in zip(titles, letters, strict=True))
