"""The models of many series, as jobs that can run side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp.base.arguments import Seed
from bayesgp.data.labelling import Labelling
from bayesgp.model.base import Model
from bayesgp.runtime.each_series import with_generators
from bayesgp.selection.many import Models, Unchosen

#: About how long one ordinary series takes to choose and fit.
FIT_SECONDS = 2.0

type Member = tuple[Model | Unchosen, np.random.Generator]


def members_of(models: Mapping[Any, Any], random_seed: Seed) -> tuple[Labelling, dict[str, Member]]:
    """The labels; and for each, its model and its own generator."""
    if isinstance(models, Models):
        labelling, members = models.labelling, models.members
    else:
        members = {str(label): model for label, model in models.items()}
        labelling = Labelling.of_keys(list(members))
        are_models = all(isinstance(model, Model) for model in members.values())
        if not (are_models and len(members) == len(models) > 0):
            raise TypeError("a mapping must give one or more distinct labels a model each")
    return labelling, with_generators(members, random_seed)
