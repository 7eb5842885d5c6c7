"""Longitudes and latitudes where a flat map misleads: across its seam, or around a pole."""

from dataclasses import replace

import numpy as np

from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import contents
from bayesgp.basis.standard import Identity, Polynomial, RadialBasis
from bayesgp.data.globe import longitudes_in, named_place, place_off_the_map, why_not_flat
from bayesgp.data.schema import Data
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.matern import Matern52
from bayesgp.process.process import Process


def default_on_sphere(data: Data) -> Kernel | None:
    """The default kernel, if only the sphere has the distances between these rows."""
    names = [column.name for column in data.schema.columns if not column.is_text]
    if not (place := place_off_the_map(data, names)):
        return None
    on_sphere, others = Matern52(on=place, sphere=True), [n for n in names if n not in place]
    return Matern52(on=others) * on_sphere if others else on_sphere


def on_same_map(process: Process, training: Data, rows: Data) -> Data:
    """New rows, with each longitude moved by whole turns to lie nearest the training rows'."""
    on_sphere = {east for east, _ in process.places} - process.mean_columns
    for k in set(longitudes_in(training)) - on_sphere:
        known, new = training.X[:, k], rows.X[:, k]
        turns = np.round(((known.min() + known.max()) / 2 - new) / 360) * (np.abs(new) <= 360)
        if turns.any():
            rows = replace(rows, X=rows.X + 360 * np.outer(turns, np.eye(rows.X.shape[1])[k]))
    return rows


def warn_of_flat_globe(process: Process, data: Data) -> None:
    """Warn of a kernel or a trend in degrees, if the rows span the seam or a pole."""
    scaled = (leaf for leaf in process.leaves if leaf.setting_for("lengthscale") is not None)
    flat = {k for leaf in scaled if leaf.formula.on not in process.places for k in leaf.columns}
    if (place := named_place(data.schema, flat)) and (why := why_not_flat(data.X, place)):
        names = data.schema.names_at(place)
        warn(
            f"the rows {why}, where distances in degrees of {listing(names)} are wrong: give the "
            f"kernel on={names!r} and sphere=True"
        )
    if not process.places:
        return
    parts = contents((process.kernel, process.linear))
    bases = (part for part in parts if isinstance(part, Identity | Polynomial | RadialBasis))
    trending = {k for basis in bases for k in basis.on}
    for east, north in process.places:
        if east in trending and (why := why_not_flat(data.X, (east, north))):
            name = data.schema.names[east]
            warn(
                f"the rows {why}, so the trend along {name!r} jumps where the degrees start again: "
                f"leave that column out of it, or use bg.Fourier(360, 1, on={name!r})"
            )
