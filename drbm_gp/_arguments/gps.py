"""The arguments of `GPRegressor` and `GPClassifier`."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from drbm_gp._arguments.annotations import (
    Auto,
    Bounds,
    Count,
    Features,
    Fraction,
    Instance,
    KindOfData,
    Natural,
    Positive,
    Weight,
)

_Network: TypeAlias = Annotated[
    Any,
    Instance("drbm_gp.estimators.DBN"),
    Instance("drbm_gp.estimators.RBMClassifier"),
    Instance("sklearn.frozen.FrozenEstimator"),
    Instance("collections.abc.Callable"),
]

_SHARED = """
      network: A `DBN` or an `RBMClassifier` whose features the kernel acts on, or None for a plain GP. One that
        is fitted, or frozen, is used as it is, and never changed; otherwise a copy is trained. In Python it may be
        any callable pytree, such as an Equinox module, which takes the inputs as a plain GP would scale them.
      fine_tune: Fine-tune the network through the evidence. Without a network it has no effect.
      ard: Give each feature a length scale of its own.
      kernel: "gaussian", "matern12", "matern32", "matern52", "linear", "periodic", "tanimoto", "laplace", "additive",
        "categorical", "table" or "graph"; sums and products such as "graph+matern52"; or in Python a `gp.Kernel`.
        The graph joins the labelled and unlabelled rows, by the features of any network, which is then not fine-tuned.
      semi_supervised: Fit a teacher to all the rows, train the network as its student, and mix both with the GP of
        the labels alone, as held-out labels weigh them. "auto" does so, unless the recipe is the paper's.
      semi_supervised_steps: The student's Adam steps. None is 40 passes over the rows, at least 500 steps, and at most
        6,000, or 3,000 for a large network.
      recipe: "paper" is the published procedure: the evidence of all the labels, unperturbed and uncalibrated.
        It sets the arguments that are left at "auto" or at a default of None.
      n_inducing: The number of inducing points, which are learnt, and make the cost linear in the labels. None is an
        exact GP.
      ard_spread: The standard deviation of a prior on the log length scales about their mean. "auto" is 1.5. None
        is no prior, as in the paper.
      standardize: Without a network, give each column of a table or of signals unit variance. Pixels and words
        keep their relative sizes.
      features: The input columns, by name or by position. No other is read, and none of these is taken for an id. None
        is all that are no ids or names.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      max_iter: The most L-BFGS iterations for the hyperparameters. Inducing points take six steps for each.
      fine_tune_steps: The most Adam steps. None grows with the labels: 60 for a few, 200 for 1,000, 2,250 for 60,000.
      fine_tune_rate: Adam's rate. It falls to zero over the second half of the steps.
      fine_tune_batch_size: The labels whose evidence each step follows. "auto" is 128. None is all of them, as in
        the paper.
      fine_tune_dropout: The fraction of inputs dropped in each step. None is 0.25 for words, at most that for
        images and signals, and 0 for a table, as in the paper, or for a network of your own.
      fine_tune_adversarial: ε: each step sees x moved by ε‖x‖ in its worst direction. None follows the distance
        between unlike targets for images and signals under our networks, and is otherwise 0, as in the paper.
      validation_fraction: The share of labels in each held-out fold. Folds stop fine-tuning, and calibrate it and ARD.
        "auto" is 0.2. With 0, as in the paper, every step is taken and nothing is calibrated.
      precision: Of the GP algebra. "auto" is float64, or float32 on a TPU. Networks always use float32.
        A fitted model keeps its precision.
      random_state: The seed for folds and fine-tuning.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      fitted_: The `deep_kernel.Fitted`, for the pure functions on `encode(X)`. Most of what follows is part of it.
      held_out_: A DataFrame of each label beside its prediction without it, or without its group. Fine-tuning, ARD
        and groups hold out about 200 labels, and any others have NaN.
      held_out_moments_: For a regression, the mean and the variance of the warped targets in those predictions.
      columns_: Which columns were read as categories or dates, and which were left out.
      network_: The network before fine-tuning, or None.
      stack_: The `rbm.Stack`, or your own network, after fine-tuning. A plain GP's has no layers.
      head_: What lies between `stack_` and the kernel: a student's last layer, a graph, or None.
      semi_supervised_: Whether the unlabelled rows were `used`, the `reason`, and the `weights` and held-out losses of
        the labels alone, the teacher and the student. None if there were no such rows, or it was turned off.
      scaling_: `apply(X)` scales raw inputs for `stack_`.
      recipe_: The arguments as the fit resolved them, by name.
      kind_of_data_: What the inputs were taken for.
      hyperparameters_: Has `kernel(x, z)` and `noise`, and for the Gaussian kernel `alpha` and `beta`. Regression
        targets are standardised.
      likelihood_: The fitted `gp.Likelihood`.
      labelled_: What `update`, `suggest` and `leave_one_out` need of the rows as they were given.
      failed_, running_, unfinished_: The encoded runs whose target was "failed", "running" or missing.
      run_categories_: For each column of categories, those that only such runs have had.
      target_name_: That of y, if it was a Series.
      features_: The features of the labelled rows, or of the inducing points.
      posterior_: The `gp.Posterior` on them; with more than two classes, one for each along a leading axis.
      calibration_: The factors on the latent mean and variance, and the noise variance used in predictions.
      residuals_: For a target of few values that learnt from unlabelled rows, its held-out errors in standard
        deviations, which set the width of `predict_interval`. Otherwise None.
      log_evidence_: log p(y | X) of the final kernel.
      jitter_: What had to be added to the diagonal.
      n_iter_: The evaluations of the evidence that L-BFGS took.
      n_steps_: The fine-tuning steps taken.
      held_out_loss_: The mean squared error, or Brier score, on the folds after each tenth of the steps.
    """


@dataclasses.dataclass(eq=False, repr=False)
class GPArguments:
    """Those that the two share."""

    # What `recipe` makes of the arguments that are left to it.
    USUAL: ClassVar[dict[str, Any]] = {
        "semi_supervised": True,
        "ard_spread": 1.5,
        "fine_tune_batch_size": 128,
        "validation_fraction": 0.2,
        "adapt_targets": True,
        "average": True,
    }
    PAPER: ClassVar[dict[str, Any]] = {
        "semi_supervised": False,
        "ard_spread": None,
        "fine_tune_batch_size": None,
        "validation_fraction": 0.0,
        "adapt_targets": False,
        "average": False,
        "fine_tune_steps": 40,
        "fine_tune_dropout": 0.0,
        "fine_tune_adversarial": 0.0,
        "fine_tune_gibbs_steps": 0,
    }

    network: _Network | None = None
    fine_tune: bool = True
    ard: bool = False
    _: dataclasses.KW_ONLY
    kernel: str | Annotated[Any, Instance("drbm_gp.gp.Kernel")] = "gaussian"
    recipe: Literal["auto", "paper"] = "auto"
    semi_supervised: bool | Auto = "auto"
    semi_supervised_steps: Count | None = None
    n_inducing: Count | None = None
    ard_spread: Positive | Auto | None = "auto"
    standardize: bool = True
    features: Features = None
    kind_of_data: KindOfData = "auto"
    max_iter: Natural = 50
    fine_tune_steps: Count | None = None
    fine_tune_rate: Positive = 0.003
    fine_tune_batch_size: Count | Auto | None = "auto"
    fine_tune_dropout: Fraction | None = None
    fine_tune_adversarial: Weight | None = None
    validation_fraction: Fraction | Auto = "auto"
    precision: Literal["auto", "float32", "float64"] = "auto"
    random_state: int | None = 0
    checkpoint_dir: str | None = None
    verbose: bool = False


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GPRegressorArguments(GPArguments):
    __doc__ = f"""GP regression, on raw inputs or on the fine-tuned features of a network.

    Args:
      likelihood: "gaussian", or "student_t", which also discounts errors that are large but not far out.
      adapt_targets: Warp a skewed target, guess its bounds, tell outliers from hits, let the noise vary, and let the
        function bend beyond the labels. "auto" does so, unless the recipe is the paper's.
      bounds: The lowest and the highest value that the target can have, such as 0,100; None is an open end. In Python
        it may be a list of such pairs, one for each target. Without it, a bound is only a guess.
      average: With fewer than 50 labels, average over the hyperparameters. "auto" does so, unless the recipe is the
        paper's.{_SHARED}"""

    likelihood: Literal["gaussian", "student_t"] = "gaussian"
    adapt_targets: bool | Auto = "auto"
    average: bool | Auto = "auto"
    bounds: Bounds = None


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GPClassifierArguments(GPArguments):
    __doc__ = f"""GP classification by expectation propagation, on raw inputs or on a network's fine-tuned features.

    More than two classes get a latent function each, against the rest, on one shared kernel and network.

    Args:
      likelihood: "logistic", as in the paper, or "probit".
      fine_tune_gibbs_steps: Each step replaces most of its rows by what the pretrained network draws this many Gibbs
        steps away from them. None is 3 for a `DBN` on data such as images or words, and otherwise 0, as in the
        paper.{_SHARED}"""

    likelihood: Literal["logistic", "probit"] = "logistic"
    fine_tune_rate: Positive = 0.001
    fine_tune_gibbs_steps: Natural | None = None
