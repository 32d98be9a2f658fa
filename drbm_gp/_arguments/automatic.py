"""The arguments of `AutoGPRegressor` and `AutoGPClassifier`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from drbm_gp._arguments.annotations import Bounds, Features, Instance

_TABLES = """
    X may be an array, a sparse matrix or a data frame, with gaps, text and dates. Each of several targets gets a model
    of its own, and an entry in the attributes.

    Args:"""
_SHARED = """
      effort: "low" tries a few cheap GPs. "medium" adds more views, the table and graph kernels, and for many wide
        signals a DBN's features. "high" always adds those, fine-tuned too, and takes minutes.
      candidates: The `auto.Candidate`s to try, in place of `auto.CANDIDATES`.
      features: The input columns, by name or by position. No other is read, and none of these is taken for an id. None
        is all that are no ids or names.
      random_state: The seed for folds and weights.
      verbose: Show progress on stderr.

    Attributes:
      fitted_: The `deep_kernel.Fitted` mixture, for the pure functions on `encode(X)`.
      held_out_: A DataFrame of each label beside its prediction without it, or without its group.
      columns_: Which columns were read as categories or dates, and which were left out.
      candidates_: A DataFrame of what was tried, the best first: its `held_out_score`, which is the RMSE or the error
        rate, its `log_evidence`, the number of `labels` that it was fitted to, and its `weight`.
      expected_error_: The same score for the whole, on labels that were kept from the choice of its weights.
      expected_error_std_: The standard error of that.
      feature_importances_: Each column's share of the variance of the predictions. Columns that say the same
        share theirs.
      kind_of_data_: What the inputs were taken for.
    """


@dataclasses.dataclass(eq=False, repr=False)
class AutoArguments:
    """Those that the two share."""

    USUAL: ClassVar[dict[str, Any]] = {}

    effort: Literal["low", "medium", "high"] = "medium"
    _: dataclasses.KW_ONLY
    candidates: Sequence[Annotated[Any, Instance("drbm_gp.auto.Candidate")]] | None = None
    features: Features = None
    random_state: int | None = 0
    verbose: bool = False


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AutoGPRegressorArguments(AutoArguments):
    __doc__ = f"""Regression that chooses and combines GPs on views of the inputs, with calibrated intervals.
    {_TABLES}
      bounds: The lowest and the highest value that the target can have, such as 0,100; None is an open end. In Python
        it may be a list of such pairs, one for each target. Without it, a bound is only a guess.{_SHARED}"""

    bounds: Bounds = None


class AutoGPClassifierArguments(AutoArguments):
    __doc__ = f"""Classification that chooses and combines GPs on views of the inputs, with calibrated probabilities.
    {_TABLES}{_SHARED}"""
