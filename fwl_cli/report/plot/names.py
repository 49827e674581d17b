"""A picture under the names that --rename gives."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from fwl_cli.frozen import frozen
from fwl_cli.records.picture import Axis, Chart, Picture, Relation
from fwl_cli.records.request import Model, Term, term_name, union, whole_name
from fwl_cli.records.result import Fit, Result
from fwl_cli.report.views.side_by_side import Style, shown_names

T = TypeVar("T")


def names_in(picture: Picture) -> set[str]:
    """What can be renamed: what a table shows, and the columns, levels and items that a picture adds."""
    names: set[str] = set()
    for result in [result for _, result in picture.sources] or [picture.result]:
        model = result.model
        names |= shown_names([(model, fit) for fit in result.fits])
        names |= {*model.by, *(item.name for item in model.items), *union(fit.treatments for fit in result.fits)}
    for across, axis in [
        *((c.across, c.levels) for c in picture.charts),
        *((r.category, r.raw.x) for r in picture.relations),
    ]:
        names |= {across, *(f"{across}={level}" for level in (axis.names or {}).values())} if across else set()
    return names


@frozen()
class Renamer:
    names: Mapping[str, str]

    def __call__(self, text: str) -> str:
        """In a name that joins others, as `a:b=1` and `term, group=2` do, each part is renamed."""
        if text in self.names:
            return self.names[text]
        for mark in (", ", ":"):
            if mark in text and whole_name(text) not in self.names:
                return mark.join(map(self, text.split(mark)))
        if text.startswith("absorb="):
            return "absorb=" + self(text.removeprefix("absorb="))
        return Style(names=self.names).name(text)

    def picture(self, picture: Picture) -> Picture:
        curves = (
            replace(each, outcome=self(each.outcome), subject=self(each.subject), items=self._all(each.items))
            for each in picture.curves
        )
        return replace(
            picture,
            result=self._result(picture.result),
            relations=tuple(map(self._relation, picture.relations)),
            charts=tuple(map(self._chart, picture.charts)),
            curves=tuple(curves),
            sources=tuple((self._level("model", name), self._result(result)) for name, result in picture.sources),
        )

    def _all(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self, names))

    def _keys(self, found: Mapping[str, T]) -> dict[str, T]:
        return {self(name): value for name, value in found.items()}

    def _level(self, column: str, level: str) -> str:
        return self.names.get(f"{column}={level}", level) if column else self(level)

    def _axis(self, axis: Axis, column: str) -> Axis:
        return replace(axis, names=axis.names and {at: self._level(column, name) for at, name in axis.names.items()})

    def _chart(self, chart: Chart) -> Chart:
        outcome, subject, across = self._all((chart.outcome, chart.subject, chart.across))
        against = self._level(chart.subject.partition("=")[0], chart.against) if chart.against else ""
        levels = self._axis(chart.levels, chart.across)
        return replace(chart, outcome=outcome, subject=subject, against=against, across=across, levels=levels)

    def _relation(self, relation: Relation) -> Relation:
        raw, category = relation.raw, relation.category
        if category:
            raw, category = replace(raw, x=self._axis(raw.x, category)), self(category)
        return replace(relation, fit=self._fit(relation.fit), term=self(relation.term), raw=raw, category=category)

    def _result(self, result: Result) -> Result:
        return replace(result, model=self._model(result.model), fits=tuple(map(self._fit, result.fits)))

    def _model(self, model: Model) -> Model:
        def terms(found: Iterable[Term]) -> tuple[Term, ...]:
            return tuple((self(term_name(term)),) for term in found)

        items = tuple(
            replace(item, name=self(item.name), controls=self._all(item.controls), absorb=self._all(item.absorb))
            for item in model.items
        )
        return replace(
            model,
            y=self._all(model.y),
            by=self._all(model.by),
            absorb=terms(model.absorb),
            slopes={self(factor): self._all(names) for factor, names in model.slopes.items()},
            exposure=model.exposure and self(model.exposure),
            instruments=terms(model.instruments),
            weights=model.weights and self(model.weights),
            freq_weights=model.freq_weights and self(model.freq_weights),
            steps=items if model.steps else (),
            optional=items if model.optional else (),
        )

    def _fit(self, fit: Fit) -> Fit:
        # Every mapping of a fit is keyed by terms or columns, but for the tests as they were typed.
        keyed = {field: found for field, found in vars(fit).items() if isinstance(found, Mapping) and field != "tests"}
        renamed: dict[str, Any] = {field: self._keys(found) for field, found in keyed.items()}
        renamed["treatments"] = {self(whole_name(name)): use for name, use in fit.treatments.items()}
        return replace(fit, outcome=self(fit.outcome), **renamed)
