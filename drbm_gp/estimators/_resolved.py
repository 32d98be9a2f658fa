"""An estimator's arguments as one frozen value."""

from typing import Any, NoReturn

from drbm_gp._arguments.annotations import parameters

NO_EFFECT_ON_RESULTS = ("verbose", "checkpoint_dir", "data_parallel")


class Settings(dict):
    """An estimator's `recipe_`: the arguments that shape a fit, by key or as attributes.

    `recipe | changes` is a new one.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __or__(self, changes: Any) -> Any:
        return Settings({**self, **changes})

    def __reduce__(self) -> tuple:
        return Settings, (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a recipe is frozen: write recipe | {name: value} for a new one")

    __setattr__ = __setitem__ = __delitem__ = __ior__ = _refuse


def recipe_of(estimator: Any) -> dict[str, Any]:
    """The arguments, with those that are left to `recipe` at its values: "auto", and under "paper" a default None."""
    is_paper = getattr(estimator, "recipe", None) == "paper"
    found = {}
    for name, (_, default) in parameters(estimator.__class__).items():
        value = getattr(estimator, name)
        if name in estimator.USUAL and isinstance(value, str) and value == "auto":
            value = (estimator.PAPER if is_paper else estimator.USUAL)[name]
        elif is_paper and value is None and default is None:
            value = estimator.PAPER.get(name)
        if name not in ("network", "recipe", *NO_EFFECT_ON_RESULTS):
            found[name] = value
    return found
