"""Using a fitted DBN as a model of the data: scores, imputation and samples."""

import numbers
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from drbm_gp import rbm
from drbm_gp.engine.rows import Rows, as_dense, map_rows
from drbm_gp.estimators._data.coding import Coding
from drbm_gp.estimators._data.inputs import checked_rows
from drbm_gp.estimators._settings import random_key, random_rng
from drbm_gp.training.annealing import LogLikelihood, log_likelihood
from drbm_gp.training.contrastive import Filled
from drbm_gp.training.density import imputed, log_densities


class Density:
    """The methods that read only fitted attributes."""

    def score_samples(self: Any, X: Any) -> Float[np.ndarray, " rows"]:
        """−F(x): log p(x) under the lowest RBM, up to a constant. For counts, that depends on the document's length.

        A row with gaps gets its mean over draws of them, and one with a category that training did not have gets −∞.
        """
        stack, X = self._stack(), checked_rows(self, X)
        scores = log_densities(random_key(0), stack, self._mean, self.scaling_.rows(X)).astype(float)
        if isinstance(self.scaling_, Coding):
            scores[self.scaling_.unseen(X)[:, 0]] = -np.inf
        return scores

    def impute(self: Any, X: Any, steps: int = 200, *, random_state: int | None = 0) -> Any:
        """X with each NaN replaced by its mean given the rest of its row, or by the most probable category.

        The lowest RBM runs `steps` Gibbs steps with the known values clamped. A DataFrame stays one.
        """
        if steps < 1:
            raise ValueError(f"steps must be at least 1, not {steps!r}")
        stack, checked = self._stack(), checked_rows(self, X)
        filled = np.array(as_dense(checked), float)
        if (some := np.isnan(filled).any(axis=1)).any():
            rows, given = self.scaling_.rows(filled[some]), filled[some]
            found = self.scaling_.invert(imputed(random_key(random_state), stack, self._mean, rows, steps))
            filled[some] = np.where(np.isnan(given), found, given)
        return pd.DataFrame(filled, X.index, X.columns) if isinstance(X, pd.DataFrame) else filled

    def log_likelihood(
        self: Any, X: Any, *, chains: int = 100, steps: int = 10_000, random_state: int | None = 0
    ) -> LogLikelihood:
        """The mean log p(x) of the rows under the lowest RBM, in nats, with its error bars.

        log Z is exact for at most 20 hidden units, and otherwise estimated by annealed importance sampling in both
        directions. Neither is a bound: both flatter a model whose chains miss a mode, and signs of that draw a warning.
        For Bernoulli units, a value between 0 and 1 is the probability with which its bit is drawn.
        """
        layer, rows = self._stack().layers[0], self._rows(X)
        if rows.has_gaps() or np.isinf(self.score_samples(X)).any():
            raise ValueError("the log-likelihood needs complete rows, with no NaN and no new category")
        found = log_likelihood(random_key(random_state), layer, self.stack_.units, rows, chains, steps)
        # The density of a real value is per unit of the raw input.
        real = np.array(getattr(self.scaling_, "families", self.scaling_.visible)) == "gaussian"
        stretch = float(np.log(self.scaling_.scale).sum(where=real & np.isfinite(self.scaling_.scale)))
        return found._replace(forward=found.forward - stretch, reverse=found.reverse - stretch)

    def sample(
        self: Any,
        start: Any = 100,
        steps: int = 1000,
        *,
        mean_field: bool = False,
        length: int = 100,
        random_state: int | None = 0,
    ) -> Float[np.ndarray, "rows columns"]:
        """Draws from the deep belief net, in the units of the raw inputs: this many, or one for each row of `start`.

        The top RBM runs `steps` Gibbs steps, from the row or from one of `chains_`. `mean_field` ends on E[x | h]
        instead of a draw. `length` is the number of words, for counts without a `start`.
        """
        stack, key = self._stack(), random_key(random_state)
        if isinstance(start, numbers.Integral):
            if start < 1:
                raise ValueError(f"the number of samples must be at least 1, not {start}")
            h, rng = expit(stack.layers[-1].c)[None], random_rng(random_state)
            h = h if self.chains_ is None else np.unpackbits(self.chains_, axis=1, count=h.shape[1])
            h = np.resize(rng.permutation(h), (int(start), h.shape[1])).astype(np.float32)
            states, like = jax.device_put((h, np.full(1, length, np.float32)))
            drawn = rbm.sample_from(key, stack, states, like, k=steps, mean_field=mean_field)
        else:
            x = jax.device_put(self._filled(self._rows(start)).dense())
            drawn = rbm.sample(key, stack, x, k=steps, mean_field=mean_field)
        return self.scaling_.invert(np.asarray(drawn))

    def _filled(self: Any, rows: Rows) -> Rows:
        """Scaled rows without gaps."""
        if not rows.has_gaps():
            return rows
        return Rows((map_rows(Filled.complete, Filled(self.stack_, self._mean), rows),))

    @property
    def _mean(self: Any) -> np.ndarray:
        """A file from before `data_mean_` has the mean at h = p(h = 1) without input."""
        if self.data_mean_ is not None:
            return self.data_mean_
        return np.asarray(rbm.visible_mean(params := self.stack_.layers[0], expit(params.c), self.stack_.units))
