"""Give each column its role: from a request and a header to a model."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fwl_cli.data.files.formats.arrow_schema import UNNAMED_INDEX
from fwl_cli.data.spec.expressions import names_in, split_derive
from fwl_cli.data.spec.items import itemised, with_items
from fwl_cli.data.spec.names import Names, distinct, is_sql
from fwl_cli.data.spec.sql.syntax import SHIFTS, calls
from fwl_cli.errors import InputError
from fwl_cli.frozen import frozen
from fwl_cli.records.request import Model, Request, Term, term_name, union

EVERY_OTHER = "..."
OUTCOME = "{y}"
MOST_CLUSTERS = 6
# What pandas, Arrow and Dask call a row index that had no name.
_UNNAMED = re.compile(rf"Unnamed: \d+|{UNNAMED_INDEX.pattern}")


@frozen()
class Roles:
    model: Model
    mentions: Mapping[str, Mapping[str, str]]  # for each SQL text, its names as typed and as the file spells them
    options: Mapping[str, str]  # that gave each column that an expression makes in place

    @property
    def placing(self) -> tuple[str, ...]:
        """--panel and --time, where a lag needs them."""
        is_needed = any(calls(sql, SHIFTS) for sql in self.mentions)
        return tuple(filter(None, (self.model.panel, self.model.time))) if is_needed else ()

    @property
    def datable(self) -> set[str | None]:
        """The numeric columns that may hold dates instead."""
        return {self.model.time, *union(self.model.slopes.values())}

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that its SQL reads."""
        return union((*(names.values() for names in self.mentions.values()), self.placing))

    def feeding(self, functions: Collection[str]) -> set[str]:
        """The columns of the SQL that calls any of `functions`, and those that they are derived from."""
        names = union(names.values() for sql, names in self.mentions.items() if calls(sql, functions))
        return set().union(*map(self.roots, names))

    def rests_on(self, name: str, functions: Collection[str]) -> bool:
        return name in self.model.derive and any(
            calls(self.model.derive.get(r, ""), functions) for r in self.roots(name)
        )

    def roots(self, name: str) -> set[str]:
        """The column, and every column that it is derived from."""
        sql = self.model.derive.get(name)
        return {name}.union(*(self.roots(parent) for parent in (self.mentions[sql].values() if sql else ())))


def mentioned(request: Request) -> set[str]:
    """Every piece of the request that may be a column's name, for finding the header."""
    r = with_items(request)
    lists = (r.y, r.treat, r.controls, r.categorical, r.numeric, r.absorb, r.instruments, r.cluster, r.by)
    typed = {*union(lists), *(name for name in (r.weights, r.freq_weights, r.time, r.panel) if name)}
    return typed.union(
        *(filter(None, re.split(r"[,:[\]]", item)) for item in typed),
        *map(_names_in_place, filter(is_sql, typed)),
        *(names_in(sql, "--where") for sql in r.where),
        *(re.findall("'[^']*'", sql) for sql in r.where),  # A filter that names a Total row settles what it is.
        *(names_in(split_derive(text)[1], "--derive") for text in r.derive),
    )


def _names_in_place(item: str) -> list[str]:
    with suppress(InputError):
        return names_in(item, "")
    return re.findall(r"[^\W\d]\w*", item) if re.search(r"\w\(.*[,:]|[,:].*\w\(", item) else []


def assign_roles(request: Request, header: Sequence[str], file: str, index: str | None = None) -> Roles:
    """`index` is a column that `--controls ...` skips."""
    names = Names(header, file)
    derive, mentions = {}, names.mentions
    for name, sql in map(split_derive, request.derive):
        mentions[sql] = {typed: names.in_sql(typed, "--derive") for typed in names_in(sql, "--derive")}
        names.add(name)
        derive[name] = sql
    for sql in request.where:
        mentions[sql] = {typed: names.in_sql(typed, "--where") for typed in names_in(sql, "--where")}
    named = [item for item in request.controls if item != EVERY_OTHER]
    model = itemised(replace(request, controls=tuple(named)), lambda r: _model(r, names))
    roles = Roles(replace(model, derive=derive | names.expressions), mentions, names.options)
    if EVERY_OTHER in request.controls:
        controls = roles.model.controls + tuple(term for term in _every_other(roles, names) if term != (index,))
        roles = replace(roles, model=replace(roles.model, controls=controls))
    _check_roles(roles.model)
    _check_modifiers(roles.model)
    _check_numeric(roles)
    _check_left_by_trees(roles)
    if (model.time or model.panel) and not (model.periods or roles.placing):
        raise InputError(
            "--time and --panel apply to lag(), lead(), diff(), --se nw, --se dk and --method did. "
            "Add one, or leave them out."
        )
    return roles


def _model(request: Request, names: Names) -> Model:
    def single(typed: str | None, option: str) -> str | None:
        return None if typed is None else names.single(typed, option)

    y, (treat, moderators) = names.columns(request.y, "--y"), names.treatments(request.treat)
    controls, own_controls = _controls(request, y, names)
    # Before --absorb and --cluster, which a method may fill from them: a typo names the option that was typed.
    time, panel = single(request.time, "--time"), single(request.panel, "--panel")
    absorb, slopes = names.absorbed(request.absorb, "--absorb")
    return Model(
        y=y,
        treat=treat,
        controls=distinct((*controls, *moderators)),
        own_controls=own_controls,
        categorical=names.columns(request.categorical, "--categorical"),
        numeric=names.columns(request.numeric, "--numeric"),
        reference=_references(request.reference, names),
        time=time,
        panel=panel,
        absorb=absorb,
        slopes=slopes,
        instruments=names.terms(request.instruments, "--instruments"),
        weights=single(request.weights, "--weights"),
        freq_weights=single(request.freq_weights, "--freq-weights"),
        cluster=names.terms(request.cluster, "--cluster"),
        by=names.columns(request.by, "--by"),
        coordinates=tuple(names.single(typed, "--coordinates") for typed in request.coordinates),
        exposure=single(request.exposure, "--exposure"),
        **request.choices(),
    )


def _controls(request: Request, y: Sequence[str], names: Names) -> tuple[tuple[Term, ...], dict[str, tuple[str, ...]]]:
    """Those of all the outcomes; and where they differ through {y}, the names of each outcome's."""
    if not any(OUTCOME in item and item not in names.counts for item in request.controls):
        return names.terms(request.controls, "--controls"), {}
    if request.method != "experiment":
        raise InputError("--controls: {y} stands for the outcome only with --method experiment. Name the column.")
    typed = {name: [item.replace(OUTCOME, name) for item in request.controls] for name in y}
    own = {name: tuple(map(term_name, names.terms(items, "--controls"))) for name, items in typed.items()}
    return names.terms(union(typed.values()), "--controls"), own


def _references(typed: Iterable[str], names: Names) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in typed:
        for name, level in _reference_pairs(item, names):
            if found.setdefault(name, level) != level:
                raise InputError(f"--reference gives '{name}' two levels, '{found[name]}' and '{level}'. Choose one.")
    return found


def _reference_pairs(item: str, names: Names) -> list[tuple[str, str]]:
    """Names and levels may hold commas and equals signs, so only a real column before `=` starts a pair."""
    cuts = [mark.start() for mark in re.finditer("=", item)]
    if not cuts:
        raise InputError(f"--reference '{item}' names no level. Write it as COL=LEVEL.")
    cut = next((cut for cut in cuts if names.find(item[:cut], "--reference")), cuts[0])
    name, level = names.single(item[:cut], "--reference"), item[cut + 1 :]
    for later in re.finditer(",([^,=]+)=", level):
        if names.find(later[1], "--reference"):
            return [(name, level[: later.start()].strip()), *_reference_pairs(level[later.start() + 1 :], names)]
    return [(name, level.strip())]


def _every_other(roles: Roles, names: Names) -> tuple[Term, ...]:
    model = roles.model
    # A column in an interaction among the controls still enters on its own.
    alone = tuple(term for term in model.controls if len(term) == 1)
    taken = {*replace(model, controls=alone).columns, model.panel, model.time}
    # Holding fixed the source of the outcome or of a treatment would hold them fixed too.
    own = set(union((model.y, *model.treat, *model.instruments)))
    sources = set().union(*map(roles.roots, own))
    return tuple(
        (names.once(name, "--controls ..."),)
        for name in names.counts
        if name not in taken and not roles.roots(name) & sources and not _UNNAMED.fullmatch(name)
    )


def _check_roles(model: Model) -> None:
    others = {"--treat": model.treat, "--controls": model.controls, "--instruments": model.instruments}
    absorbed = (*model.absorb, *model.slopes.values())
    for option, terms in (others | {"--absorb": absorbed, "--categorical": (model.categorical,)}).items():
        if both := [name for name in union(terms) if name in model.y]:
            raise InputError(f"'{both[0]}' is an outcome, and is also in {option}. Remove it from one of them.")
    for factor, columns in model.slopes.items():
        if treated := [name for name in columns if (name,) in model.treat]:
            raise InputError(
                f"--absorb '{factor}[{treated[0]}]' would absorb the treatment. For its effect at each level, use "
                f"--treat '{treated[0]}:{factor}' --categorical {factor}."
            )
    for treatment in model.treat:
        for control in model.controls:
            if set(treatment) == set(control):
                raise InputError(f"'{term_name(control)}' is in both --treat and --controls. Remove it from one.")
            if set(treatment) < set(control):
                raise InputError(
                    f"The control '{term_name(control)}' holds the treatment '{term_name(treatment)}', so it is "
                    "part of the treatment's effect. Move it to --treat."
                )
    for option, terms in (("--treat", model.treat), ("--controls", model.controls)):
        if twice := [term for term in model.instruments if set(term) in map(set, terms)]:
            raise InputError(
                f"'{term_name(twice[0])}' is in both --instruments and {option}. An exogenous regressor belongs in "
                "--controls alone, where it instruments itself."
            )


def _check_left_by_trees(roles: Roles) -> None:
    """Trees can learn any function of the controls, and so a treatment that is one."""
    model, controls = roles.model, union(roles.model.controls)

    def is_determined(name: str) -> bool:
        sql = model.derive.get(name)
        if name in controls or sql is None or calls(sql, SHIFTS):
            return name in controls
        return all(map(is_determined, roles.mentions[sql].values()))

    for term in model.treat if model.method == "dml" else ():
        if all(map(is_determined, term)):
            raise InputError(
                f"The controls determine the treatment '{term_name(term)}', so trees would leave nothing of it. "
                "Take what it is made from out of --controls, or use --method ols."
            )


def _check_numeric(roles: Roles) -> None:
    model = roles.model
    numbers = {*model.y, *union(model.regressors), *model.auxiliary, model.weight_column, model.time, *roles.inputs}
    for name in model.numeric:
        if name in model.categorical:
            raise InputError(f"'{name}' is in both --numeric and --categorical. Remove it from one.")
        if name not in numbers:
            raise InputError(f"--numeric names '{name}', which is no regressor. Add it to --controls or --treat.")


def _check_modifiers(model: Model) -> None:
    for name in model.categorical:
        if name == model.weight_column or name not in (*model.columns, model.panel):
            raise InputError(f"--categorical names '{name}', which is no regressor. Add it to --controls or --treat.")
    for name in model.reference:
        if name not in union(model.regressors):
            raise InputError(f"--reference names '{name}', which is not in --treat, --controls or --instruments.")
    if model.time and model.time == model.panel:
        raise InputError(f"--time and --panel both name '{model.time}'. The panel is the unit that is followed.")
    if len(model.cluster) > MOST_CLUSTERS:
        raise InputError(f"--cluster names {len(model.cluster)} columns; the limit is {MOST_CLUSTERS}.")
