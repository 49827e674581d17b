"""Warn where a treatment's interaction lacks one of its own parts, whose effect it would then take on."""

from collections.abc import Collection, Sequence
from shlex import quote

import polars as pl

from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Term, term_name
from fwl_cli.records.result import Caution

_ROWS = 2000


@frozen()
class Moderator:
    """A column that is in the model only through `term`, unless it is constant within the levels of some factor."""

    name: str
    term: Term
    factors: Sequence[Term]

    def observe(self, frame: pl.DataFrame, passes: pl.Series | None) -> list[pl.DataFrame]:
        """For each factor, some pairs of level and value. The least hashes pick the same levels in every part."""
        found = []
        for factor in self.factors:
            columns = [frame[name].alias(str(at)) for at, name in enumerate((self.name, *factor))]
            rows = pl.DataFrame(columns)
            rows = (rows if passes is None else rows.filter(passes)).drop_nulls()
            pairs = pl.DataFrame({"level": rows.drop("0").hash_rows(), "value": rows["0"]})
            found.append(pl.concat([pairs.head(_ROWS), pairs.bottom_k(_ROWS, by="level")]).unique())
        return found

    def caution(self, evidence: Sequence[Sequence[pl.DataFrame]]) -> Caution | None:
        for pairs in zip(*evidence, strict=True):
            if pl.concat(pairs).unique()["level"].is_unique().all():
                return None
        return Caution(
            "missing_moderator",
            f"{term_name(self.term)} is in the model without {self.name} itself, so its estimate also holds the "
            f"effect of {self.name}. Add --controls {quote(self.name)}, or add it to --treat if it is a treatment.",
        )


def lacking_moderators(model: Model, categories: Collection[str]) -> list[Moderator]:
    terms = (*model.treat, *model.controls)
    factors = [*model.absorb, *(term for term in terms if set(term) <= set(categories)), *filter(None, [model.by])]

    def is_spanned(name: str) -> bool:
        # A slope for every level of a category spans the common slope.
        by_level = any(name in term and set(term) - {name} <= set(categories) for term in terms)
        return by_level or any(name in factor for factor in factors)

    lacking = {name: term for term in model.treat if len(term) > 1 for name in term if not is_spanned(name)}
    return [Moderator(name, term, factors) for name, term in lacking.items()]
