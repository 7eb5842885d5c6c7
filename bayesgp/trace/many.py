"""The trace of many series: one tree, with an ordinary trace for each as a child."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from bayesgp.base.errors import printable
from bayesgp.data.labelling import Labelling
from bayesgp.trace.groups import SERIES_KEY, stamp


class Many(NamedTuple):
    """Each series' label and trace, and why any others could not be fitted."""

    labelling: Labelling
    traces: Mapping[str, xr.DataTree]
    failures: Mapping[str, str]

    @classmethod
    def of(cls, idata: Any) -> "Many | None":
        """The series that the tree holds now; None unless it is a trace of many."""
        if not isinstance(idata, xr.DataTree) or SERIES_KEY not in idata.attrs:
            return None
        values, traces = {}, {}
        for child in idata.children.values():
            label, values[label] = json.loads(child.attrs["label"])
            traces[label] = child.copy()  # without its parent, which a worker would be sent too
        stored = json.loads(idata.attrs[SERIES_KEY])
        return cls(Labelling(stored["by"], values), traces, stored["failures"])

    def as_tree(self) -> xr.DataTree:
        """The inverse of `of`."""
        children = {}
        for label, trace in self.traces.items():
            # A child's name is a step in a path.
            name = printable(label).replace("/", "∕")
            while name in children or not name.strip("."):
                name += "_"
            children[name] = trace.copy()
            children[name].attrs["label"] = json.dumps([label, self.labelling.values[label]])
        tree = xr.DataTree(children=children)
        stored = {"by": self.labelling.by, "failures": self.failures}
        tree.attrs = stamp() | {SERIES_KEY: json.dumps(stored)}
        return tree
