"""Ways to take the controls out. Each is a module here, named as in --method, that defines `METHOD`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar, Literal

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.methods.staggered import with_negative_weights
from fwl_cli.records.request import Choices, Model, Request, SeChoice, union
from fwl_cli.records.result import Failure, Fit
from fwl_cli.regression.fitted import Fitted

Command = Literal["fit", "plot", "explain", "residualize"]

_OWN_OPTIONS = {"exposure": "poisson", "split": "experiment", "horizon": "did", "leads": "did"}
_ONE_MODEL = ("explain", "residualize")
_UNSET = Request("")


@frozen()
class Answer:
    records: Sequence[Fit | Failure]  # one for each outcome; without a treatment, only the failures
    fitted: Fitted | None  # what plot, explain and residualize see
    linear: Fitted | None = None  # of the columns as they were read, where those of `fitted` are residuals


class Method:
    """Least squares. Every other method overrides what it does differently."""

    default_se: ClassVar[SeChoice | None] = None  # without --se and --cluster
    refused_options: ClassVar[Mapping[str, str]] = {}  # from a field of Request to the reason, and what to do
    refused_commands: ClassVar[Mapping[Command, str]] = {}  # likewise
    without_scatter: ClassVar[str] = ""  # why `plot` draws its estimates and no rows, if so

    def prepare(self, request: Request, command: Command) -> Request:
        """Refuse what the method cannot do, and fill in its defaults. No file is open yet."""
        method = f"--method {request.method}"
        if command in self.refused_commands:
            raise InputError(f"`fwl {command}` does not take {method}: {self.refused_commands[command]}")
        if command in _ONE_MODEL and (request.steps or request.optional):
            option = "--steps" if request.steps else "--optional"
            raise InputError(
                f"`fwl {command}` takes one model, and {option} gives several. Put the items that you want in "
                f"--controls and --absorb, or compare them all with `fwl fit` or `fwl plot`."
            )
        for name, owner in _OWN_OPTIONS.items():
            if owner != request.method and _is_given(request, name):
                raise InputError(f"--{name} applies to --method {owner}. Add that, or leave it out.")
        for name, reason in self.refused_options.items():
            if _is_given(request, name):
                raise InputError(f"{method} does not take --{name.replace('_', '-')}: {reason}")
        return request if request.se or request.cluster else replace(request, se=self.default_se)

    def shares_samples(self, model: Model) -> bool:
        """Whether outcomes that are missing in the same rows are fitted together."""
        return True

    def model_for(self, model: Model, outcomes: Sequence[str]) -> Model:
        """The model of one sample. It may use only columns that `model` reads."""
        return model

    def footprint(self, model: Model, rows: int) -> int:
        """The bytes that it needs beside a linear fit's."""
        return 0

    def optional_columns(self, model: Model) -> Collection[str]:
        """Those whose missing values drop no row. `fit` meets them as NaN, or as the code MISSING."""
        return ()

    def common_sample(self, model: Model, sample: Sample) -> Sample:
        """For --steps and --optional: the rows that `fit` keeps of the fullest `model`, which every other must keep."""
        return sample

    def fit(self, model: Model, sample: Sample) -> Answer:
        """NotEstimableError fails every outcome of the sample."""
        fitted = Fitted(model, sample)
        if model.method == "ols" and len(model.absorb) > 1:
            return Answer(with_negative_weights(fitted, fitted.estimate()), fitted)
        return Answer(fitted.estimate(), fitted)


def submodel(model: Model, **changes: Any) -> Model:
    """With other terms, and a reference level only for the categories that remain."""
    model = replace(model, **changes)
    kept = union(model.regressors)
    return replace(model, reference={name: level for name, level in model.reference.items() if name in kept})


def method_of(choices: Choices) -> Method:
    if choices.method == "ols":
        return Method()
    method: Method = import_module(f"{__name__}.{choices.method}").METHOD
    return method


def _is_given(request: Request, name: str) -> bool:
    return bool(getattr(request, name) != getattr(_UNSET, name))
