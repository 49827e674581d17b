"""Columns that can be read in two ways with different answers, so that the user must say which is meant."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from shlex import quote

import numpy as np
import polars as pl

from fwl_cli.data.spec.roles import Roles
from fwl_cli.data.spec.sql.syntax import as_name
from fwl_cli.data.spec.sql.tree import (
    EQUALITIES,
    EXTREMES,
    Node,
    columns_in,
    family_of,
    operands_of,
    operation_of,
    parse,
    walk,
)
from fwl_cli.data.types.dates import looks_like_date, read_dates
from fwl_cli.data.types.rule import na_option
from fwl_cli.data.types.sentinels import Extremes
from fwl_cli.data.types.shapes import Seen
from fwl_cli.errors import InputError
from fwl_cli.records.request import Model, term_name, union
from fwl_cli.records.result import Caution

MOST_LEVELS_TO_REFUSE = 50


def measured_columns(roles: Roles, categories: Collection[str]) -> tuple[str, ...]:
    """Those whose size counts, in the model or in its SQL, unless the user has vouched for them or cleans them."""
    model, sized, cleaned = roles.model, list[str](), set[str]()
    in_use = set().union(
        *map(roles.roots, union((model.columns, *(roles.mentions[sql].values() for sql in model.where))))
    )
    for sql in (*model.where, *(sql for name, sql in model.derive.items() if name in in_use)):
        tree, names = parse(sql), roles.mentions[sql]
        sized += [names[typed] for typed in _sized_in(tree)]
        cleaned |= {names[typed] for typed in _cleaned_in(tree)}
    regressors = [name for name in union(model.regressors) if name not in categories]
    own = union((model.y, regressors, model.auxiliary, [model.weight_column] if model.weight_column else []))
    inputs = [name for name in sized if name not in {*cleaned, *model.derive, *model.grouping_columns, *categories}]
    return tuple(name for name in union((own, inputs)) if name not in model.numeric)


def _sized_in(tree: Node) -> list[str]:
    blind = {"IsNull", "IsNotNull", *EQUALITIES}
    users = (node for node in walk(tree) if operation_of(node) not in blind and family_of(node) != "StringExpr")
    operands = [tree, *(operand for node in users for operand in operands_of(node))]
    return [node["Column"] for node in operands if "Column" in node]


def _cleaned_in(tree: Node) -> set[str]:
    """Clipped, or tested in order to be replaced or made missing."""
    found = set[str]()
    for node in walk(tree):
        if operation_of(node) in EXTREMES:
            found.update(columns_in(node))
        elif "Ternary" in node:
            test, *branches = operands_of(node)
            blanks = any(
                each == {"Literal": {"Scalar": {"Null": "Null"}}} for branch in branches for each in walk(branch)
            )
            found.update(name for name in columns_in(test) if blanks or name in union(map(columns_in, branches)))
    return found


def refuse_sentinels(roles: Roles, extremes: Mapping[str, Extremes], place: Callable[[Seen], str]) -> None:
    for name, found in extremes.items():
        if codes := found.sentinels():
            texts, rows = [found.kept[code].cell for code in codes], sum(found.codes[code] for code in codes)
            fix = na_option(name, *texts)
            if name in roles.model.derive:
                sql = " ".join(roles.model.derive.get(root, "") for root in roles.roots(name))
                # Only a cast brings codes that were not checked in their own column, or written on purpose.
                if not re.search(r"(?i)cast\s*\(|::", sql) or any(text.lstrip("-") in sql for text in texts):
                    continue
                fix = "--where " + quote(f"{as_name(name)} not in ({', '.join(texts)})")
            labels = [f" ({found.labels[code]})" if code in found.labels else "" for code in codes]
            shown = " or ".join(text + label for text, label in zip(texts, labels, strict=True))
            raise InputError(
                f"Column {name} has {shown} in {rows:,} rows, as at {place(found.kept[codes[0]])}, "
                f"{'far ' * (not any(labels))}outside its other values, {found.least:g} to {found.most:g}. "
                f"Say {fix} if that marks a missing value, or --numeric {quote(name)} if it is a real one."
            )


def refuse_products(model: Model, categories: Collection[str], extremes: Mapping[str, Extremes]) -> None:
    """An identifier times a year is no trend for each unit. For 0 and 1, number and category come to the same."""
    roles = {"--panel": (model.panel,), "--cluster": union(model.cluster), "--absorb": union(model.absorb)}
    options = {name: option for option, names in roles.items() for name in names}
    for term in model.regressors:
        numbers = [name for name in term if name not in categories]
        doubtful = [
            name for name in numbers if name in options and name in extremes and not extremes[name].is_indicator
        ]
        if len(numbers) > 1 and doubtful:
            name = doubtful[0]
            raise InputError(
                f"'{term_name(term)}' multiplies numbers, but '{name}' is also a factor in {options[name]}. "
                f"Say --categorical {quote(name)} for a slope at each of its levels, or "
                f"--numeric {' '.join(map(quote, doubtful))} for the product."
            )


def formula_lookalikes(roles: Roles) -> Iterator[Caution]:
    """In R's formulas, a + b is two regressors and a * ln(b) is three."""
    for name in (name for name in union(roles.model.regressors) if name in roles.options):
        bare = name
        while (shorter := re.sub(r"(?<=\w)\([^()]*\)", "", bare)) != bare:
            bare = shorter
        for sign, meaning, fix in (("+", "sum", "commas for +"), ("*", "product", ": for * and name each side too")):
            sides = [side.strip() for side in bare.split(sign)]
            if len(sides) > 1 and all(map(str.isidentifier, sides)) and len(roles.mentions[name]) > 1:
                yield Caution(
                    "one_column", f"'{name}' is one column, their {meaning}. Write ({name}) to confirm, or {fix}."
                )


def moved_controls(roles: Roles) -> Iterator[Caution]:
    """Imputation takes a treated row's controls for what they would have been without the treatment."""
    model = roles.model
    for moved in union((model.y, *model.treat)) if model.method == "did" else ():
        sources = roles.roots(moved).difference(model.derive)
        for name in (name for name in union(model.controls) if sources <= roles.roots(name)):
            yield Caution(
                "moved_control",
                f"The control '{name}' is made from '{moved}', so after adoption it holds part of the effect, and the "
                "estimate is biased. Leave it out.",
            )


def refuse_date_twins(name: str, values: pl.Series) -> None:
    """Levels are text, so one date in two spellings would be two."""
    if not (twins := date_twins(values)):
        return
    raise InputError(
        f"The levels {twins[0]!r} and {twins[1]!r} of {name} are one date. Join them by writing "
        f"{quote(f'cast({as_name(name)} as timestamp)' if ':' in twins[0] else f'cast({as_name(name)} as date)')} "
        f"for the column, or say --categorical {quote(name)} to keep them apart."
    )


def date_twins(values: pl.Series) -> list[str]:
    if values.dtype != pl.String or len(values) < 2 or not re.search(r"\d[-/. ]|[-/. ]\d\d", values[0] or ""):
        return []
    if not looks_like_date(values.head(10)).all():
        return []
    dates = read_dates(values := values.alias(""))
    fewest = min(moments.null_count() for moments in dates.by_order.values())
    found = []
    for moments in (each for each in dates.by_order.values() if each.null_count() == fewest):
        moments = moments if dates.offset is None else moments - dates.offset
        twins = moments.filter(moments.is_duplicated()).drop_nulls()
        found.append(values.filter(moments == twins[0]).to_list() if len(twins) else [])
    return max(found, key=len)


def case_twins(values: pl.Series) -> list[str]:
    """Two of the distinct values that differ only in case, if any do."""
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return []
    levels = values.alias("").cast(pl.String).drop_nulls()
    if not _mixes_cases(levels) or (folded := levels.str.to_lowercase()).n_unique() == len(levels):
        return []
    return levels.filter(folded == folded.filter(folded.is_duplicated()).min()).sort(descending=True).head(2).to_list()


def check_case(name: str, values: pl.Series) -> Caution | None:
    """Among a few levels, such twins are probably one. Among many, they may well be identifiers."""
    if not (twins := case_twins(values)):
        return None
    join = "--derive " + quote(f"{as_name(name + '_lower')} = lower({as_name(name)})")
    message = (
        f"The levels {twins[0]!r} and {twins[1]!r} of {name} differ only in case. "
        f"Say --categorical {quote(name)} to keep them apart, or join them with {join} and use that column."
    )
    if values.count() <= MOST_LEVELS_TO_REFUSE:
        raise InputError(message)
    return Caution("levels_differ_in_case", message)


def _mixes_cases(levels: pl.Series) -> bool:
    """False where no letter occurs in both cases, as with most identifiers. This costs far less than hashing them."""
    data = np.frombuffer(levels.str.join("").cast(pl.Binary).item(), np.uint8)
    capitals = np.bincount(data[data - np.uint8(ord("A")) < 26], minlength=128).nonzero()[0]
    return bool(data.max(initial=0) > 127) or any((data == capital + 32).any() for capital in capitals)
