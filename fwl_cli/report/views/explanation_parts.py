"""One term's explanation, in words that need no course in econometrics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fwl_cli.frozen import frozen
from fwl_cli.records.explanation import JOINER, Bound, Explanation, Flips, Removal
from fwl_cli.records.request import Model, whole_names
from fwl_cli.records.result import Fit
from fwl_cli.report.figures import UNDEFINED, aligned, counted, figure, last_place, p_value, percent, significant
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases

_SHIFTS_SHOWN = 10
_LEVELS_SHOWN = 3
_ROWS_NAMED = 6


def proportion(share: float | None) -> str:
    """As a percentage. One that is nearly none or nearly all keeps the digits that show it is not."""
    if share is None:
        return UNDEFINED
    if 0.9995 <= share < 1 - 1e-12:
        return ">99.9%"
    return f"{share * 100:.2g}%" if 1e-6 <= share < 0.001 else f"{share:.1%}"


@frozen()
class Parts:
    model: Model
    fit: Fit
    term: str
    found: Explanation
    id: str | None = None  # the column that names the rows

    def blocks(self) -> Iterator[Block]:
        estimate = self.fit.fwl[self.term]
        interval = f"{percent(self.model.level)} interval {self._interval(estimate.ci_low, estimate.ci_high)}"
        stated = self._estimate(estimate.coef, estimate.se, estimate.p)
        yield [Line(f"{self.term}: {stated}, {'no interval' if estimate.df is None else interval}", "strong")]
        if thin := self.fit.thin.get(self.term):
            yield list(map(Line, phrases.thin_lines([replace(self.fit, thin={self.term: thin})])))
        for title, field, part in (
            ("Which controls move the estimate", "shifts", self._shifts),
            ("Why the SE is what it is", "se_factors", self._precision),
            ("How strong a missing control would have to be", "robustness_value", self._sensitivity),
            ("Which rows carry it", "influential_rows", self._influence),
            *[("Which clusters carry it", "influential_clusters", self._clusters)] * bool(self.model.cluster),
            ("Whom it is about", "concentration", self._concentration),
        ):
            lines, *rest = [self._undefined(field)] if field in self.found.undefined else part()
            assert not isinstance(lines, Grid)
            yield [Line(title, "strong"), *lines]
            yield from rest

    def _undefined(self, field: str, what: str = "Not defined") -> list[Line]:
        return [Line(f"{what}. {self.found.undefined[field]}")] if field in self.found.undefined else []

    def _figure(self, value: float | None) -> str:
        return figure(value, last_place([self.fit.fwl[self.term]]))

    def _interval(self, low: float | None, high: float | None) -> str:
        return UNDEFINED if low is None else f"{self._figure(low)} to {self._figure(high)}"

    def _estimate(self, coef: float, se: float, p: float | None) -> str:
        return f"{self._figure(coef)} (SE {self._figure(se)}, p {p_value(p)})"

    def _shifts(self) -> Iterator[Block]:
        if not self.found.shifts:
            yield [Line("The model has no controls.")]
            return
        ranked = sorted(self.found.shifts.items(), key=lambda item: -abs(item[1]))
        alone = whole_names(map(self.model.absorbed_name, self.model.controls + self.model.absorb))
        joined = ranked and set(self.found.shifts) - set(alone)
        overlap = f" Those joined by{JOINER}overlap, so they have one figure." if joined else ""
        yield [Line(f"Each control adds its shift, whatever their order.{overlap}")]
        if len(ranked) > _SHIFTS_SHOWN:
            ranked, rest = ranked[: _SHIFTS_SHOWN - 1], ranked[_SHIFTS_SHOWN - 1 :]
            ranked.append((f"{len(rest):,} others", math.fsum(shift for _, shift in rest)))
        first, *shifts, last = aligned(
            [
                self._figure(self.fit.raw[self.term].coef),
                *(_signed(self._figure(shift)) for _, shift in ranked),
                self._figure(self.fit.fwl[self.term].coef),
            ]
        )
        body = [Row(name, [cell]) for (name, _), cell in zip(ranked, shifts, strict=True)]
        yield Grid([Row("without controls", [first])], body, [Row("with controls", [last])])

    def _precision(self) -> Iterator[Block]:
        factors, fit = self.found.se_factors, self.fit
        noise, variation = significant(factors.noise), significant(factors.variation)
        source = "that the instruments move" if self.model.instruments else "that the other regressors leave"
        lines = [
            f"Classical SE {self._figure(factors.classical_se)} = noise {noise} / "
            f"(variation {variation} × √{counted(factors.n, 'row')}).",
            f"Noise is the spread of {fit.outcome} that the model leaves. "
            f"Variation is the spread of {self.term} {source}.",
        ]
        if fit.se_type != "iid" and factors.classical_se:
            ratio = fit.fwl[self.term].se / factors.classical_se
            lines.append(f"The {phrases.se_name(self.model)} SE is {significant(ratio)} times the classical one.")
        yield [Line(text) for text in lines]

    def _sensitivity(self) -> Iterator[Block]:
        found, interval = self.found, f"classical {percent(self.model.level)} interval"
        second = (
            f"At {proportion(found.robustness_value_alpha)}, it could bring zero into the {interval}."
            if found.robustness_value_alpha
            else f"Even without it, zero is inside the {interval}, or at its edge."
        )
        chosen = "" if self.fit.se_type == "iid" else f", not on the {phrases.se_name(self.model)} ones"
        yield [
            Line(
                f"To bring the estimate to zero, it would have to explain {proportion(found.robustness_value)} of the "
                f"remaining variance of both {self.term} and {self.fit.outcome}. {second}"
            ),
            Line(f"These figures rest on classical errors{chosen}."),
            *self._undefined("bounds", "No bounds"),
        ]
        if found.bounds:
            yield from self._bounds(found.bounds)

    def _bounds(self, bounds: Sequence[Bound]) -> Iterator[Block]:
        columns = ["R² treatment", "R² outcome", "coef", "SE", f"{percent(self.model.level)} interval"]
        yield Grid([Row("as strong as", columns)], [self._bound(bound) for bound in bounds])
        if self.fit.se_type != "iid":
            name = phrases.se_name(self.model)
            yield [Line(f"These SEs are scaled to the {name} one, and no interval is narrower than the fit's own.")]
        limits = {
            f"none can be as strong, as it would explain more than is left of {self.term}": [
                bound.multiple for bound in bounds if bound.coef is None
            ],
            f"it could explain all that is left of {self.fit.outcome}, and so leave no SE": [
                bound.multiple for bound in bounds if bound.r2_outcome == 1
            ],
        }
        yield [Line(f"From {multiples[0]}× on, {text}.") for text, multiples in limits.items() if multiples]

    def _bound(self, bound: Bound) -> Row:
        errors = [self._figure(bound.se), self._interval(bound.ci_low, bound.ci_high)]
        shares = proportion(bound.r2_treatment), proportion(bound.r2_outcome)
        cells = [*shares, self._figure(bound.coef), *(errors if bound.se else [UNDEFINED] * 2)]
        return Row(f"{bound.multiple}× {self.found.benchmark}", cells)

    def _influence(self) -> Iterator[Block]:
        found, rows = self.found, self.found.influential_rows or ()
        yield [*(self._flips(found.flips) if found.flips else ()), *self._undefined("flips", "No search for sets")]
        names = [f"{row.row}" if row.id is None else f"{row.id} (row {row.row})" for row in rows]
        changes = [row.change for row in rows]
        yield self._changes(f"without {self.id or 'row'}", names, changes, exact=bool(found.influence_exact))
        notes = {
            f"{UNDEFINED}: without that row, the term cannot be estimated.": any(row.change is None for row in rows),
            "The changes and their order are approximate, and err on the small side: "
            "the factors are too large for exact leverage.": not found.influence_exact,
            f"A row here is one copy of a row that {self.model.freq_weights} counts.": self.model.freq_weights,
            "What was partialled out of the input before is not refitted.": self.model.extra_df,
        }
        yield [Line(text) for text, applies in notes.items() if applies]

    def _clusters(self) -> Iterator[Block]:
        ways = self.found.influential_clusters or {}
        lost = any(each.change is None for clusters in ways.values() for each in clusters)
        note = f" {UNDEFINED}: without it, the term cannot be estimated." if lost else ""
        yield [Line(f"Each change is that of a fit without the cluster.{note}")]
        for name, clusters in ways.items():
            yield self._changes(
                f"without {name}", [each.level for each in clusters], [each.change for each in clusters]
            )

    def _changes(
        self, title: str, names: Sequence[str], changes: Sequence[float | None], *, exact: bool = True
    ) -> Grid:
        """In a large sample a row moves the estimate by far less than its SE, so it gets digits of its own."""
        estimate, largest = self.fit.fwl[self.term], max((abs(change or 0) for change in changes), default=0)
        place = min(last_place([estimate]), math.floor(math.log10(largest)) - 1 if largest else 0)
        moves = aligned([_signed(figure(change, place)) for change in changes])
        after = aligned([figure(None if change is None else estimate.coef + change, place) for change in changes])
        header = Row(title, ["change" if exact else "change (approx.)", "coef"])
        return Grid([header], [Row(name, cells) for name, *cells in zip(names, moves, after, strict=True)])

    def _flips(self, flips: Flips) -> Iterator[Line]:
        level = f"at the {percent(1 - self.model.level)} level"
        verdict = f"ends its significance {level}" if flips.significant else f"makes it significant {level}"
        after = flips.significance.p if flips.significance else None
        if flips.significant and after is not None and after < 1 - self.model.level:
            verdict = f"makes it significant {level} with the opposite sign"
        sought = [(flips.sign, "reverses the sign"), (flips.significance, verdict)]
        for removal, effect in sought[: 1 if self.fit.fwl[self.term].df is None else 2]:
            if removal:
                refit = self._estimate(removal.coef, removal.se, removal.p)
                yield Line(f"Removing {self._removed(removal)} {effect}: a refit gives {refit}.")
            else:
                yield Line(f"No set of up to {counted(flips.limit, 'row')} was found whose removal {effect}.")

    def _removed(self, removal: Removal) -> str:
        if removal.ids and all(removal.ids):
            rows = f"{self.id} {', '.join(map(str, removal.ids))}"
        else:
            rows = f"row{'s' * (len(removal.rows) > 1)} {', '.join(map(str, removal.rows))}"
        named = f": {rows}" if len(removal.rows) <= _ROWS_NAMED else ""
        return f"{counted(removal.size, 'row')} ({proportion(removal.size / self.fit.n)}{named})"

    def _concentration(self) -> Iterator[Block]:
        found = self.found.concentration
        assert found
        top = f"{counted(found.top_rows, 'row')}{' (1%)' if self.fit.n >= 100 else ''}"
        yield [
            Line(
                f"A row weighs more in the estimate the further its {self.term} is from what the other regressors "
                f"predict. The weight of the top {top} is {proportion(found.top_share)}."
            )
        ]
        body = [
            Row(f"{name}={level.level}", [proportion(level.share), proportion(level.sample_share)])
            for name, levels in found.levels.items()
            for level in levels[:_LEVELS_SHOWN]
        ]
        if body:
            yield Grid([Row("largest levels", ["of the estimate", "of the sample"])], body)


def _signed(text: str) -> str:
    return text if text.startswith("-") or text == UNDEFINED else f"+{text}"
