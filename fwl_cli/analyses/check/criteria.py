"""What a check asks. Each field of `Criteria` is an option of `fwl check` and a key of a check file."""

from functools import partial
from typing import Annotated

from fwl_cli.analyses.settings import Option
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Request

_DEFAULTS = {"max_drift": 3.0, "max_n_change": 0.25, "max_arm_change": 0.25, "max_se_ratio": 2.0}
_option = partial(Option, section="Checks")


@frozen()
class Criteria:
    expect: Annotated[
        tuple[str, ...], _option("SQL", "Must hold on each row of fit --format csv. May be repeated.")
    ] = ()
    baseline: Annotated[str | None, _option("RESULT", "A result saved by fit --format json, to compare with.")] = None
    max_drift: Annotated[
        float | None, _option("N", "The most a coefficient may move, in SEs of the difference. Default: 3.")
    ] = None
    max_change: Annotated[float | None, _option("SIZE", "The most it may move, in its own units.")] = None
    max_n_change: Annotated[float | None, _option("SHARE", "The most the rows used may change. Default: 0.25.")] = None
    max_arm_change: Annotated[float | None, _option("SHARE", "The most an arm's rows may change. Default: 0.25.")] = (
        None
    )
    max_se_ratio: Annotated[
        float | None, _option("FACTOR", "The most SE * sqrt(N) may grow or shrink. Default: 2.")
    ] = None

    def limit(self, name: str) -> float:
        given: float | None = getattr(self, name)
        return _DEFAULTS[name] if given is None else given


@frozen()
class Check:
    name: str
    request: Request
    criteria: Criteria
    defect: str | None = None
    """What is wrong with its entry in the check file."""


def refuse_defects(check: Check) -> None:
    criteria = check.criteria
    if check.defect:
        raise InputError(check.defect)
    for name, limit in vars(criteria).items():
        if name.startswith("max_") and limit is not None:
            flag, least = "--" + name.replace("_", "-"), int(name == "max_se_ratio")
            if criteria.baseline is None:
                raise InputError(f"{flag} applies to --baseline, which was not given.")
            if not limit >= least:
                raise InputError(f"{flag} is {limit:g}, but must be {least} or more.")
    if not criteria.expect and criteria.baseline is None:
        raise InputError("There is nothing to check. Give --expect, as in --expect 'coef > 0', or --baseline.")
    if criteria.baseline == check.request.file == "-":
        raise InputError("FILE and --baseline cannot both be standard input.")
