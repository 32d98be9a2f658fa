"""Learning from unlabelled documents what the words mean that no labelled one has."""

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from drbm_gp.training.classification import balance

Scores = Float[np.ndarray, "rows heads classes"]

# More rounds drift from the labels. The smoothing is of tf-idf values, and the weight is against the GP's log odds.
_ROUNDS, _SMOOTHING, _WEIGHT = 3, 0.03, 3.0


def refined(
    log_p: Scores,
    words: scipy.sparse.csr_array,
    targets: Float[np.ndarray, "labels classes"],
    fold: Int[np.ndarray, " labels"],
    shares: Float[np.ndarray, " classes"],
) -> Scores:
    """Rounds of log q ← (log p + 3 · `naive_bayes`(q)) / 2, with q held to the shares and to each head's labels."""
    rescale = jax.jit(balance)
    even = np.full(len(log_p), 1 / len(log_p), np.float32)
    heads = []
    for head, prior in enumerate(log_p.swapaxes(0, 1)):
        log_q = rescale(prior, even, shares)
        known = np.flatnonzero(fold + 1 != head)
        for _ in range(_ROUNDS):
            q = np.exp(np.asarray(log_q))
            q[known] = targets[known]
            log_q = rescale((prior + _WEIGHT * naive_bayes(words, q)) / 2, even, shares)
        heads.append(log_q)
    return np.stack(heads, axis=1)


def naive_bayes(
    words: scipy.sparse.csr_array, q: Float[np.ndarray, "rows classes"]
) -> Float[np.ndarray, "rows classes"]:
    """Σᵥ xᵢᵥ log(cᵢᵥₖ / Σᵥ Σⱼ(xⱼᵥ qⱼₖ + 0.03)), with cᵢᵥₖ = Σ_{j≠i} xⱼᵥ qⱼₖ + 0.03.

    A document is left out of its own counts, or its rare words would only confirm its label.
    """
    counts, (row, word) = words.T @ q + _SMOOTHING, words.tocoo().coords

    def scores(k: int) -> np.ndarray:
        others = np.maximum(counts[word, k] - words.data * q[row, k], _SMOOTHING)
        return np.bincount(row, words.data * np.log(others / counts[:, k].sum()), len(q))

    return np.column_stack([scores(k) for k in range(q.shape[1])]).astype(np.float32)
