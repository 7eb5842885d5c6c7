"""One combination of features, as a model, its fit, and the arguments of a question about it."""

import warnings
from functools import cached_property

import pymc as pm

import bayesgp as bg
from tests.combinations.features import AXES, FEATURES, NEW, TABLE

FIRST = TABLE[:-2]
BY_PYMCS_SAMPLER = {"pm_sample", "compute_log_likelihood", "long_run"}
NOTHING_TO_SAMPLE = "does not contain any free variables"
QUIET = {"random_seed": 1, "progressbar": False}
#: PyMC's graphs then run without a compiler.
UNCOMPILED = {"compile_kwargs": {"mode": "FAST_COMPILE"}}


class Case:
    """The features with these names, and the default on every other axis."""

    def __init__(self, *names):
        chosen = {
            axis: next((n for n in own if n in names), next(iter(own)))
            for axis, own in AXES.items()
        }
        self.names = list(chosen.values())
        self.parts = {axis: FEATURES[name].value for axis, name in chosen.items()}
        needed = {column for name in self.names for column in FEATURES[name].columns}
        self.columns = [
            "t",
            *(name for name in ("v", "site", "offer", "lon", "lat") if name in needed),
        ]
        #: The positions of the inputs that a kernel is to measure.
        self.on = [0, 1] if self.has("two inputs") else [0]
        self.method, self.observation = self.parts["method"], self.parts["observation"]

    def has(self, *names):
        return any(name in self.names for name in names)

    def refusals(self, operation):
        """The words of each error that one of its features makes this operation raise."""
        chosen = self.choice if self.has("auto_gp") else ""
        if self.has("state_space") and (
            chosen.startswith("GP(Constant(),") or "Features" in chosen
        ):
            return ["auto_gp chose the kernel .* must measure one input"]
        if operation in BY_PYMCS_SAMPLER and not self.model.pymc_model.free_RVs:
            return [NOTHING_TO_SAMPLE]
        names = [*self.names, "Matern12"] if "Matern12" in chosen else self.names
        declared = (FEATURES[name].refused_by.items() for name in names)
        return [words for own in declared for words, names in own if operation in names]

    @cached_property
    def choice(self):
        """The call that `auto_gp` chooses, which no solver changes."""
        model = self.model if self.has("dense") else self.build(solver="dense")
        return str(model).splitlines()[0]

    def at(self, column):
        return self.columns.index(column)

    def name(self, column):
        """What the model calls it."""
        return f"x{self.at(column)}" if self.has("two inputs") else column

    def by_output(self, rows, column):
        """That column; or under several outputs, a frame of it for each, if each has its own."""
        if not self.has("outputs") or f"{column}2" not in rows:
            return rows[column]
        return rows[[column, f"{column}2"]].set_axis(["first", "second"], axis=1)

    def X(self, rows=NEW):
        return self.parts["input"](rows[self.columns])

    def y(self, rows=NEW):
        y = self.by_output(rows, self.observation.y)
        return y if self.has("Bernoulli") else self.parts["transform"][1](y)

    def row_data(self, rows=NEW):
        return {name: self.by_output(rows, own) for name, own in self.observation.row_data.items()}

    def arguments(self, rows):
        """Those of `bg.GP`, or of whatever else builds the model."""
        given = self.observation.arguments(self, rows) | self.parts["shape"](self, rows)
        if transform := self.parts["transform"][0]:
            given["transform"] = transform
        if self.has("LinearModel"):
            bases = not self.has("constant", "linear")
            given["basis"] = self.parts["mean"](self) if bases else None
            return given | ({} if self.has("dense") else {"solver": self.parts["solver"]})
        given |= {"solver": self.parts["solver"], "mean": self.parts["mean"](self)}
        return given if self.has("auto_gp") else given | {"kernel": self.parts["kernel"](self)}

    def build(self, rows=FIRST, **changes):
        builder = self.parts["kernel"] if self.has("LinearModel", "auto_gp") else bg.GP
        return builder(self.X(rows), self.y(rows), **self.arguments(rows) | changes)

    @cached_property
    def model(self):
        return self.build()

    @cached_property
    def idata(self):
        with warnings.catch_warnings(action="ignore", category=bg.FitWarning):  # the run is short
            return bg.fit(self.model, self.method, draws=50, chains=2, tune=60, **QUIET)

    @cached_property
    def at_mode(self):
        return bg.fit(self.model, "map", draws=1, **QUIET)

    @cached_property
    def checked(self):
        return bg.check(self.idata, cores=1)

    @property
    def hyperparameters(self):
        """The free ones' names. A formula's regression of classes has none."""
        return list(self.idata.children.get("log_prior", ()))

    @cached_property
    def few(self):
        """The trace at four of its draws."""
        return self.idata if self.has("map") else self.idata.isel(draw=[10, 40])

    @cached_property
    def predicted(self):
        return self.predict(self.few, ci_prob=0.8)

    def predict(self, idata, rows=NEW, **options):
        return bg.predict(idata, self.X(rows), row_data=self.row_data(rows), **options)

    @property
    def mode_of_logp(self):
        """Without a compiler, PyTensor adds at most 31 terms, and each variable gives two."""
        return "FAST_COMPILE" if len(self.model.pymc_model.free_RVs) < 15 else "FAST_RUN"

    @cached_property
    def sampled(self):
        """A few steps of PyMC's own sampler."""
        nuts = {"nuts_sampler": "pymc", "nuts": {"max_treedepth": 2, "early_max_treedepth": 2}}
        options = {
            "chains": 1,
            "compute_convergence_checks": False,
            "quiet": True,
            "random_seed": 1,
        }
        options["compile_kwargs"] = {"mode": self.mode_of_logp}
        return pm.sample(4, tune=10, model=self.model.pymc_model, **nuts, **options)
