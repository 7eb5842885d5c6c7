"""From a model's description in an earlier format to today's, both as `encode` writes them.

Format 1 held one class, `Process`, for the whole model, and bound kernels in the user's own
classes. It knew each parameter to be positive, and kept its prior only as text.
In format 2, a schema did not know of columns that are no inputs, and a lone output was None.
Neither knew of slopes.
"""

from typing import Any

import numpy as np

from bayesgp.base.storable import decode, encode, field_names, find_class
from bayesgp.kernels.base import Kernel, Product, Sum
from bayesgp.parameters.given import part_names
from bayesgp.parameters.support import POSITIVE, REAL
from bayesgp.parameters.vector import Parameter, ParameterVector, Variable
from bayesgp.process.outputs import Outputs

type Json = Any


def upgrade(old: Json, version: int) -> Json:
    """Today's description of the model that this one, of this format, describes."""
    if version == 1:
        return _from_format_1(old)
    if version == 2:
        process = old["fields"]["process"]["fields"]
        process["schema"] = _trimmed(process["schema"])
        process["outputs"] = process["outputs"] or encode(Outputs())
        old["fields"]["slopes"] = None
    return old


def _from_format_1(old: Json) -> Json:
    stored = old["fields"]
    kernel = stored["kernel"] and _kernel(stored["kernel"], _names([stored["kernel"]])[0])
    variables = [_variable(**variable["fields"]) for variable in stored["variables"]]
    process = _node(
        "Process",
        schema=_trimmed(stored["schema"]),
        kernel=kernel,
        linear=_trimmed(stored["linear"]),
        means=[],
        outputs=encode(Outputs()),
    )
    return _node(
        "Structure",
        process=process,
        observation_model=_trimmed(stored["noise"]),
        parameters=_node("ParameterVector", variables=list(map(encode, variables))),
        # Its title ends in the number of rows, as in ", 1,024 rows".
        row_count=int(stored["title"].split()[-2].replace(",", "")),
        title=stored["title"],
        descriptions=stored["priors"],
        fingerprint=stored["witness"] and _fingerprint(stored["witness"], variables),
        slopes=None,
    )


def _node(name: str, /, **stored: Json) -> Json:
    return {"class": name, "module": "bayesgp", "fields": stored}


def _trimmed(value: Json) -> Json:
    """The stored objects, with our own classes holding exactly their fields of today."""
    match value:
        case list():
            return list(map(_trimmed, value))
        case {"class": name, "module": "bayesgp", "fields": stored}:
            # A field that is absent has its class's default.
            cls = find_class("bayesgp", name)
            kept = {
                k: stored[k] if k in stored else encode(getattr(cls, k)) for k in field_names(cls)
            }
            return _node(name, **{key: _trimmed(item) for key, item in kept.items()})
    return value


def _names(kernels: list[Json]) -> list[str]:
    return part_names([(kernel["fields"].get("name"), kernel["class"]) for kernel in kernels])


def _kernel(old: Json, name: str) -> Json:
    stored, cls = old["fields"], find_class(old["module"], old["class"])
    shared = {"name": name, "amplitude": stored["amplitude"]}
    if cls in (Sum, Product):
        parts = list(map(_kernel, stored["parts"], _names(stored["parts"])))
        return _node("Composite", **shared, operation=old["class"].lower(), parts=parts)
    assert issubclass(cls, Kernel)
    # A fixed ν is part of Matérn's formula, and no setting.
    names = [
        k for k in cls.built_in_hyperparameters if k != "nu" or isinstance(stored.get(k), dict)
    ]
    settings = [[key, stored[key]] for key in names]
    return _node("Leaf", **shared, formula=_trimmed(old), settings={"dict": settings})


def _variable(name: str, start: int, dim: str | None, labels: list[Any], latent: bool) -> Variable:
    entry = Parameter(REAL if dim == "noise_feature" else POSITIVE)
    entries = (entry,) * (1 if latent else max(len(labels), 1))
    return Variable(name, start, entries, dim, tuple(labels), latent, dim == "noise_row")


def _fingerprint(witness: Json, variables: list[Variable]) -> Json:
    """Format 1 tried each column's range, and then 1, as the value of every parameter."""
    rows, values = witness
    sizes = [*np.ptp(decode(rows), axis=0) + 1e-30, 1.0]
    thetas = np.outer(sizes, np.ones(ParameterVector(tuple(variables)).size))
    return _node("Fingerprint", rows=rows, thetas=encode(thetas), values=values)
