"""The arguments of `DBN` and `RBMClassifier`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from drbm_gp._arguments.annotations import (
    Auto,
    Count,
    Family,
    Features,
    Fraction,
    Instance,
    KindOfData,
    Natural,
    Positive,
    Share,
    Weight,
)


@dataclasses.dataclass(eq=False, repr=False)
class DBNArguments:
    """A stack of RBMs, pretrained greedily by contrastive divergence. `transform` is the feature map F(x | W).

    Args:
      hidden_sizes: The number of hidden units in each layer, from the bottom up. None is four for each input, within
        100 and 500, and two such layers from 1,000 rows.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit. "categorical" takes
        whole-number codes. "mixed" guesses for each column whether it is a category or Gaussian, and a list says.
      epochs: Passes over the data, for all layers or for each. None is 30, or as many as make from 1,500 to 20,000
        updates; at most 4,000 under a GP that goes on to train on the unlabelled rows.
      batch_size: The most rows in a mini-batch. Gradients are averaged over it.
      recipe: "paper" is the published procedure: plain CD-1 by momentum at a constant rate, with no sparsity.
        It sets the arguments that are left at "auto" or at a default of None.
      hidden: The family of the hidden units: "binary", "relu", "gaussian", or an `rbm.Family` of your own.
      up_down_epochs: Trains the stack as one model of p(x): each layer sees draws of the one below, and this many
        epochs of up-down then fine-tune them all. None trains each layer for its features alone.
      features: The input columns, by name or by position. No other is read, and none of these is taken for an id. None
        is all that are no ids or names.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      optimizer: "adam", or "momentum" or "sgd" for the classic recipes. "auto" is Adam.
      learning_rate: For all layers or for each. None suits the optimiser, the units and the size of the layer.
      anneal: The last fraction of the updates, over which the rate falls to zero. "auto" is a half.
      weight_decay: On the weights. None suits the optimiser.
      sparsity: The weight of a penalty that draws each hidden unit's mean activity to `sparsity_target`, for all
        layers or for each. None is 1 from 500 units up, less for fewer, and 0 for counts or unless the units
        are binary.
      sparsity_target: The mean activity that `sparsity` aims at.
      cd_steps: The k of CD-k.
      persistent: Persistent CD: the chains carry on between updates, which gives a better density model.
      temperatures: More than 1 is parallel tempering: persistent chains that swap with this many flatter models.
      centred: Take each step about the means of the units. None does so if the chains are persistent.
      learn_variance: Gaussian units learn their σ. None does so for "mixed" columns.
      mean_field: Reconstruct with E[x | h] rather than with a sample. None does so unless the chains are persistent,
        σ is learnt or there are categories.
      monitor: What progress bars and `history_` show. "pseudo_likelihood" applies to layers with binary inputs.
      data_parallel: With several devices, split each mini-batch between them.
      bfloat16: Train with matrix products in bfloat16, which is faster where the hardware has them. The weights and
        their sums stay in float32.
      random_state: The seed.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      stack_: The `rbm.Stack`, for use with the pure functions on scaled inputs. Its `units` hold any learnt σ.
      belief_net_: The `rbm.BeliefNet` after up-down, whose recognition weights and top are `stack_`. None without it.
      lowest_: The lowest RBM as it was before up-down, for `impute` and `score_samples`. None without it.
      data_mean_: The mean of the scaled inputs, from which missing values set out.
      imputer_: What `impute` needs beside the lowest RBM. None for counts, categories alone, and over 2,000 units.
      data_variance_: The total variance of the scaled inputs, against which `score` measures.
      chains_: States of the top layer, drawn for some of the training rows, from which `sample` sets out.
      columns_: Which columns were read as categories or dates, and which were left out.
      scaling_: The chosen family, `visible`; `apply(X)` scales raw inputs for it.
      recipe_: The arguments as the fit resolved them, by name.
      kind_of_data_: What the inputs were taken for.
      history_: For each layer and epoch, the fraction of variance that reconstructions left unexplained, or minus
        the log pseudo-likelihood of a unit. Up-down comes last, with the nats in which each layer codes the one below.
    """

    # What `recipe` makes of the arguments that are left to it.
    USUAL: ClassVar[dict[str, Any]] = {"optimizer": "adam", "anneal": 0.5}
    PAPER: ClassVar[dict[str, Any]] = {
        "hidden_sizes": (1000, 1000, 1000),
        "optimizer": "momentum",
        "anneal": 0.0,
        "sparsity": 0.0,
    }

    hidden_sizes: Sequence[Count] | None = None
    visible: Family = "auto"
    epochs: Natural | Sequence[Natural] | None = None
    batch_size: Count = 100
    _: dataclasses.KW_ONLY
    recipe: Literal["auto", "paper"] = "auto"
    hidden: Literal["binary", "relu", "gaussian"] | Annotated[Any, Instance("drbm_gp.rbm.Family")] = "binary"
    up_down_epochs: Natural | None = None
    features: Features = None
    kind_of_data: KindOfData = "auto"
    optimizer: Literal["auto", "adam", "momentum", "sgd"] = "auto"
    learning_rate: Positive | Sequence[Positive] | None = None
    anneal: Fraction | Auto = "auto"
    weight_decay: Weight | None = None
    sparsity: Weight | Sequence[Weight] | None = None
    sparsity_target: Fraction = 0.1
    cd_steps: Count = 1
    persistent: bool = False
    temperatures: Count = 1
    centred: bool | None = None
    learn_variance: bool | None = None
    mean_field: bool | None = None
    monitor: Literal["reconstruction", "pseudo_likelihood"] = "reconstruction"
    data_parallel: bool = True
    bfloat16: bool = False
    random_state: int | None = 0
    checkpoint_dir: str | None = None
    verbose: bool = False


@dataclasses.dataclass(eq=False, repr=False)
class RBMClassifierArguments:
    """An RBM over inputs and classes, trained on L_disc + α·L_gen + β·L_unsup or on parts of it.

    A matrix y of 0 and 1, with NaN for what is missing, gives a multi-label model: its columns share the hidden
    layer, and `predict` and `predict_proba` have a column for each.

    Args:
      n_hidden: The number of hidden units. None is √(rows × columns) to the nearest hundred, within 100 and 1,500.
      objective: "hybrid" is L_disc + α·L_gen; "discriminative" and "generative" are each term alone.
      alpha: α, the weight of the generative term in the hybrid objective.
      beta: β, the weight of the unlabelled term, which is used whenever there are unlabelled rows. If those are
        fewer than the labelled ones, this and `self_training` fall in proportion.
      delta: δ, which is taken off the hidden biases after every update to make the units sparse.
      self_training: The weight of a discriminative term on the unlabelled rows, with labels that the model draws
        for them in the proportions of the real ones. It needs `dropout`, and helps most on text.
      semi_supervised: Train a second time, with soft labels for the unlabelled rows from their graph, and keep that
        model unless the validation labels prefer the first. It is for classes, without `sampled_columns`.
        "auto" does so.
      visible: The family of the input units. "auto" chooses from the data, and scales it to suit. "categorical" takes
        whole-number codes. "mixed" guesses for each column whether it is a category or Gaussian, and a list says.
      recipe: "paper" is the published procedure: SGD on one row at a time, with none of our additions.
        It sets the arguments that are left at "auto" or at a default of None.
      features: The input columns, by name or by position. No other is read, and none of these is taken for an id. None
        is all that are no ids or names.
      kind_of_data: What the defaults take the inputs for. "auto" tells from their values, not from their units.
      epochs: The most passes over the labelled or the unlabelled rows, whichever are more. None is 20, or as many
        as make 1,500 updates; for sparse data such as words, 12 and 700.
      batch_size: The most labelled rows, and unlabelled rows, in an update. "auto" is 200.
      optimizer: "adam", "momentum" or "sgd". "auto" is Adam.
      learning_rate: λ, the optimiser's rate. None is 0.17/√columns for Adam, at most 0.01 and for words at least
        0.0024, and 0.05 for the others.
      anneal: The last fraction of the updates, over which the rate and δ fall to zero. "auto" is a half.
      weight_decay: On W and U.
      dropout: The fraction of inputs dropped in the discriminative term. None is 0.5 for words, at most 0.15 for
        images, as `n_hidden` and the distance between their classes allow, and otherwise 0.
      adversarial: ε: the discriminative term sees each x moved by ε‖x‖ in its worst direction. None follows the
        distance between the classes of images, and is otherwise 0.
      averaging: The decay of the moving average of the parameters, which is the model. "auto" is 0.99, and 0 keeps
        none.
      hidden_bias: The initial hidden bias. "auto" is −2.
      generative_share: The share of each mini-batch from which the hybrid objective estimates L_gen.
      cd_steps: The k of CD-k.
      persistent: Persistent CD: the chains carry on between updates. They mix slowly over classes, so that this
        classifies worse than CD at the default rate.
      mean_field: Reconstruct inputs with E[x | h] rather than with a sample. None samples Bernoulli units,
        and all units if `persistent`.
      sampled_columns: For wide, sparse inputs: an update touches only the columns that its rows use and about this
        many others, so that its cost follows the non-zeros. There is then no `averaging`. None touches all.
      inference: For several labels. "exact" sums over their 2ᴸ sets; "auto" does so for up to 6 labels.
      validation_fraction: The share of labels held out to choose the best epoch and `temperature_`, unless `fit` is
        given others.
      calibrate: Fit `temperature_` on the validation labels. "auto" does so.
      patience: Stop after this many epochs without a lower validation error. None runs all the `epochs` that you
        give, and otherwise waits for 300 updates, and at least 20 epochs.
      bfloat16: Train with matrix products in bfloat16, which is faster where the hardware has them. The weights and
        their sums stay in float32.
      random_state: The seed.
      checkpoint_dir: A folder for checkpoints. Fitting the same data with the same settings resumes from them.
      verbose: Show progress on stderr.

    Attributes:
      params_: The `classrbm.Params`, for use with the pure functions on scaled inputs.
      columns_: Which columns were read as categories or dates, and which were left out.
      scaling_: The chosen family, `visible` and `units`; `apply(X)` scales raw inputs for it.
      recipe_: The arguments as the fit resolved them, by name.
      kind_of_data_: What the inputs were taken for.
      temperature_: Divides the log odds of `params_` in the predicted probabilities. 1 without validation labels.
      semi_supervised_: Whether the soft labels were `used`, the `reason`, and the validation errors. None if there
        were no unlabelled rows, or it was turned off.
      classes_: The labels, in the order of the class indices; or the names or numbers of y's columns.
      multilabel_: Whether y was a matrix.
      held_out_: The validation labels beside their predictions, as for a GP. None if there were none.
      best_epoch_: The epoch whose parameters were kept.
      history_: The "log_loss" on the training labels and the "validation_error" of each epoch.
    """

    # What `recipe` makes of the arguments that are left to it.
    USUAL: ClassVar[dict[str, Any]] = {
        "optimizer": "adam",
        "batch_size": 200,
        "anneal": 0.5,
        "averaging": 0.99,
        "hidden_bias": -2.0,
        "calibrate": True,
        "semi_supervised": True,
    }
    PAPER: ClassVar[dict[str, Any]] = (
        {"n_hidden": 1500, "optimizer": "sgd", "batch_size": 1}
        | dict.fromkeys(["mean_field", "calibrate", "semi_supervised"], False)
        | dict.fromkeys(["anneal", "dropout", "adversarial", "averaging", "hidden_bias"], 0.0)
    )

    n_hidden: Count | None = None
    objective: Literal["hybrid", "discriminative", "generative"] = "hybrid"
    _: dataclasses.KW_ONLY
    recipe: Literal["auto", "paper"] = "auto"
    alpha: Weight = 0.01
    beta: Weight = 0.1
    delta: Weight = 0.0
    self_training: Weight = 0.0
    semi_supervised: bool | Auto = "auto"
    visible: Family = "auto"
    features: Features = None
    kind_of_data: KindOfData = "auto"
    epochs: Count | None = None
    batch_size: Count | Auto = "auto"
    optimizer: Literal["auto", "adam", "momentum", "sgd"] = "auto"
    learning_rate: Positive | None = None
    anneal: Fraction | Auto = "auto"
    weight_decay: Weight = 0.0
    dropout: Fraction | None = None
    adversarial: Weight | None = None
    averaging: Fraction | Auto = "auto"
    hidden_bias: float | Auto = "auto"
    generative_share: Share = 0.25
    cd_steps: Count = 1
    persistent: bool = False
    mean_field: bool | None = None
    sampled_columns: Count | None = None
    inference: Literal["auto", "exact", "mean_field"] = "auto"
    validation_fraction: Fraction = 0.1
    calibrate: bool | Auto = "auto"
    patience: Count | None = None
    bfloat16: bool = False
    random_state: int | None = 0
    checkpoint_dir: str | None = None
    verbose: bool = False
