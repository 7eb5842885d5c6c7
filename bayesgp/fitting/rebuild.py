"""A model built again from its recipe, on other rows."""

from collections.abc import Callable

from bayesgp.data.schema import Data
from bayesgp.model.base import Model
from bayesgp.model.gp import GP
from bayesgp.model.linear import LinearModel
from bayesgp.model.recipe import Recipe
from bayesgp.selection.choice import chosen_model

_BUILDERS: dict[str, Callable[..., Model]] = {
    "GP": GP,
    "LinearModel": LinearModel,
    "auto_gp": chosen_model,
}


def rebuilt(recipe: Recipe, data: Data) -> Model:
    """What the same call would have built from these rows, with default priors that follow them."""
    return _BUILDERS[recipe.builder](data, None, **recipe.arguments)
