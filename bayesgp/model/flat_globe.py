"""Warnings for a GP that takes degrees as they stand, where a flat map misleads."""

from bayesgp.base.errors import listing, warn
from bayesgp.base.storable import contents
from bayesgp.basis.standard import Identity, Polynomial, RadialBasis
from bayesgp.data.globe import named_place, why_not_flat
from bayesgp.data.schema import Data
from bayesgp.process.process import Process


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
