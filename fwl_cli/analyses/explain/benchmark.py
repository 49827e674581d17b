"""How strong an observed control is: what the same rows leave unexplained without it."""

from collections.abc import Sequence
from dataclasses import replace

from fwl_cli.batch import Sample
from fwl_cli.data.spec.names import Names
from fwl_cli.data.spec.sql.syntax import tokens_of
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.frozen import frozen
from fwl_cli.pipeline import Run
from fwl_cli.records.explanation import JOINER
from fwl_cli.records.request import Model, Term, term_name, whole_names
from fwl_cli.records.result import Fit
from fwl_cli.regression.fitted import Fitted


@frozen()
class Squares:
    """The weighted sums of squares that a regression leaves."""

    outcomes: dict[str, float]  # of the residuals; 0 where the fit is exact
    terms: dict[str, float]  # of each treatment term, after every other regressor


def squares_of(fitted: Fitted) -> Squares:
    return Squares(
        dict(zip(fitted.outcomes, fitted.full.rss.tolist(), strict=True)),
        dict(zip(fitted.terms, (1 / fitted.full.bread.diagonal()).tolist(), strict=True)),
    )


@frozen()
class Benchmark:
    """One control or absorbed factor, or several taken together."""

    terms: tuple[Term, ...]
    name: str

    def squares_without(self, model: Model, sample: Sample, full: Fit) -> Squares | str:
        """Or why it measures nothing."""
        controls, absorb = (tuple(t for t in terms if t not in self.terms) for terms in (model.controls, model.absorb))
        classical = replace(model, se="iid", cluster=(), time=None, panel=None, lags=None)
        try:
            short = Fitted(replace(classical, controls=controls, absorb=absorb), sample)
        except NotEstimableError as error:
            return f"The fit without {self.name} failed. {error}"
        if short.terms != list(full.fwl):
            return f"Without {self.name}, the treatment would have other terms."
        if short.parameters >= full.parameters:
            return f"{self.name} adds nothing to the other controls, so it has no strength to compare with."
        return squares_of(short)


def find_benchmark(typed: Sequence[str], run: Run) -> Benchmark:
    model = run.model
    in_place = run.pool.view.reader.roles.options
    names = Names([*run.table.columns, *(name for name in model.derive if name not in in_place)], run.table.name)
    names.spellings = {tokens_of(model.derive[name]): model.derive[name] for name in in_place}
    named, slopes = names.absorbed(typed, "--benchmark")
    for factor, columns in slopes.items():
        if set(columns) != set(model.slopes.get(factor, ())):
            raise InputError(f"--benchmark takes '{factor}' with all its slopes in --absorb. Name it alone.")
    held = model.controls + model.absorb
    for term in named:
        if set(term) not in map(set, held):
            raise InputError(
                f"--benchmark names '{term_name(term)}', which is not held fixed. Add it to --controls or --absorb."
            )
    terms = tuple(term for term in dict.fromkeys(held) if set(term) in map(set, named))
    return Benchmark(terms, joint_name(model, terms))


def joint_name(model: Model, terms: Sequence[Term]) -> str:
    return JOINER.join(whole_names(map(model.absorbed_name, terms)))


def partial_r2(full: float, short: float) -> float:
    """From the sums of squares that are left with the benchmark, and without."""
    return max(1 - full / short, 0.0)
