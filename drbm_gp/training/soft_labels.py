"""What a student is told of an unlabelled row: first a teacher's belief, and then its own, sharpened."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from drbm_gp._pytrees import Module
from drbm_gp.gp.linalg import Scalar
from drbm_gp.rbm.contrastive import RowWeights

Beliefs: TypeAlias = Float[Array, "rows *heads classes"]
Shares: TypeAlias = Float[Array, "*heads classes"]

_TEMPERATURE, _MEMORY = 0.7, 0.95


class Progress(NamedTuple):
    """The steps taken, and a moving average of the student's probabilities."""

    step: Scalar
    shares: Shares


class SoftLabels(Module):
    """t = (1 − a) p_teacher + a q, with q ∝ p_student^(1/0.7) · (shares / mean p_student)^pull.

    a is 0 for the first `taught` steps, and rises to `trust` over as many again. The last factor keeps the classes
    that are ahead from swallowing the others, without holding them to shares that are only estimates.
    """

    shares: Shares
    taught: float
    trust: float = 1.0
    pull: float = 3.0

    def start(self) -> Progress:
        return Progress(jnp.zeros((), jnp.float32), self.shares)

    def __call__(
        self, progress: Progress, teacher: Beliefs, student: Beliefs, weights: RowWeights
    ) -> tuple[Beliefs, Progress]:
        """The soft labels, given both sets of log probabilities, and the next `Progress`."""
        shares = _MEMORY * progress.shares + (1 - _MEMORY) * jnp.tensordot(weights, jnp.exp(student), 1)
        own = jax.nn.softmax(student / _TEMPERATURE + self.pull * jnp.log((self.shares + 1e-4) / (shares + 1e-4)))
        a = self.trust * jnp.clip(progress.step / self.taught - 1, 0, 1)
        return (1 - a) * jnp.exp(teacher) + a * own, Progress(progress.step + 1, shares)
