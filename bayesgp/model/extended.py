"""A fitted model with more rows, under the very priors and scaling that it was fitted with."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.base.errors import warn
from bayesgp.base.storable import encode
from bayesgp.data.containers import is_numbering
from bayesgp.data.schema import Data
from bayesgp.kernels.validity import TRIAL_DRAWS, refuse_invalid
from bayesgp.likelihoods.row_data import how_to_give, unusual_row_data
from bayesgp.model.base import Contents, Model, model_of, rows_in_words
from bayesgp.model.recipe import Recipe
from bayesgp.model.structure import Structure
from bayesgp.parameters.declare import Declarations
from bayesgp.planning.choice import Problem, candidates
from bayesgp.process.quantity import quantity_of


def extended_model(
    structure: Structure, declarations: Declarations, recipe: Recipe | None, old: Data, new: Data
) -> Model:
    """The model of the `old` rows, followed by the `new`, given its restored `declarations`."""
    _warn_of_resending(old, new)
    data = _joined(old, new)
    process = structure.process
    if data.schema != process.schema:  # there are new levels
        process = replace(process, schema=data.schema)
    if structure.fingerprint is not None and process.kernel is not None:
        refuse_invalid(process.kernel, declarations.draw(TRIAL_DRAWS), data.X[len(old.y) :])
    observation_model = structure.observation_model.rebound_to(data, declarations)
    structure = replace(
        structure,
        process=process,
        observation_model=observation_model,
        parameters=declarations.vector,
        row_count=len(data.y),
        title=structure.title.removesuffix(rows_in_words(len(old.y))) + rows_in_words(len(data.y)),
    )
    likelihood = observation_model.likelihood_of(data)
    solver = recipe.arguments.get("solver", "auto") if recipe else "auto"
    problem = Problem(declarations, likelihood, candidates(solver, process, likelihood))
    return model_of(Contents(structure, json.dumps(encode(structure)), problem, recipe))


def read_more_rows(
    structure: Structure, old: Data, X: Any, y: Any, row_data: dict[str, Any]
) -> Data:
    """The user's X, y and row data, once they are known to suit the model of the `old` rows."""
    model = structure.observation_model
    if y is None:
        raise TypeError("y must hold one number for each row of X, not None")
    lacking = [n for n in model.row_data_names if n not in {**row_data, **model.row_defaults}]
    if lacking := lacking + unusual_row_data(model, old, row_data):
        raise ValueError(f"this fit needs {how_to_give(lacking, 'of the new rows too')}")
    model.refuse_dropping(y, row_data)
    rows = model.with_defaults(structure.process.schema.read(X, y, row_data, y_required=True))
    model.refuse_impossible(rows)
    quantity_of(structure.process).refuse_outside(rows)
    return rows


def _warn_of_resending(old: Data, new: Data) -> None:
    """As happens when a notebook's cell is run twice."""
    known, added = (pd.MultiIndex.from_arrays([*data.X.T, data.y]) for data in (old, new))
    if added.isin(known).all():
        warn("the trace holds all these rows already, so they will now count twice")


def _joined(old: Data, new: Data) -> Data:
    labels = old.labels.append(new.stored_labels)
    is_alike = old.labels.dtype.kind == new.stored_labels.dtype.kind
    if is_numbering(new.stored_labels) or not (is_alike and labels.is_unique):
        labels = old.labels.append(new.schema.numbered_after(old.labels, new))
        if old.labels.dtype.kind not in "iu" and not (labels := labels.astype(str)).is_unique:
            labels = pd.Index(np.arange(len(labels)))
    row_data = {name: np.append(old.row_data[name], new.row_data[name]) for name in old.row_data}
    X, y = np.vstack([old.X, new.X]), np.append(old.y, new.y)
    return Data(new.schema, X, labels, labels, y, row_data)
