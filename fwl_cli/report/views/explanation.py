"""Explanations as JSON, or laid out for reading: a few in full, and many as a line each."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from fwl_cli.records.explanation import Explained, Explanation, Removal
from fwl_cli.records.request import Value, union
from fwl_cli.records.result import Fit
from fwl_cli.report.figures import UNDEFINED, figure, last_place, significant
from fwl_cli.report.formats.json_format import Document, result_document
from fwl_cli.report.formats.rows import Record, column_names, csv_text, fit_rows
from fwl_cli.report.layout import Block, Grid, Line, Row
from fwl_cli.report.views import phrases
from fwl_cli.report.views.comparison import comparison
from fwl_cli.report.views.explanation_parts import Parts, proportion
from fwl_cli.report.views.fits import for_reading
from fwl_cli.report.views.notices import fit_label

_MOST_IN_FULL = 3
_COLUMNS = ["coef", "SE", "shift", "robust", "sign", "signif.", "top 1%"]
_LEGEND = [
    "shift: how far the controls move the estimate.",
    "robust: the share of the remaining variance of both treatment and outcome that a missing control must explain to "
    "bring the estimate to zero. It rests on classical errors.",
    "sign, signif.: the fewest rows found whose removal flips the sign, or the significance.",
    "top 1%: the weight in the estimate of the 1% of rows that have most.",
    "--format json has every figure of every term.",
]


def explained_document(explained: Explained) -> Document:
    unused = [*["id", "ids"] * (not explained.id), *["influential_clusters"] * (not explained.result.model.cluster)]

    def used(fields: list[tuple[str, object]]) -> Document:
        return {key: value for key, value in fields if key not in unused}

    document = result_document(explained.result)
    for fit, by_term in zip(document["fits"], explained.explanations, strict=True):
        fit["explain"] = {term: asdict(found, dict_factory=used) for term, found in by_term.items()}
    return document


def explained_csv(explained: Explained) -> str:
    """The rows of `fwl fit`, each followed by the single figures of its explanation."""
    model = explained.result.model
    names = column_names(model)
    records = [
        {name: row.get(name) for name in names} | (_figures(found) if (found := by_term.get(str(row["term"]))) else {})
        for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True)
        for row in fit_rows(model, fit)
    ]
    return csv_text(union([names, *records]), records)


def _figures(found: Explanation) -> Record:
    flips = found.flips
    return {
        "noise": found.se_factors.noise,
        "variation": found.se_factors.variation,
        "classical_se": found.se_factors.classical_se,
        "robustness_value": found.robustness_value,
        "robustness_value_alpha": found.robustness_value_alpha,
        "flip_sign": flips.sign.size if flips and flips.sign else None,
        "flip_significance": flips.significance.size if flips and flips.significance else None,
        "top_share": found.concentration.top_share if found.concentration else None,
        **dict(_tops(found)),
        **{f"shift_{name}": shift for name, shift in (found.shifts or {}).items()},
        **{f"bound{each.multiple}_{key}": getattr(each, key) for each in found.bounds or () for key in ("coef", "se")},
    }


def _tops(found: Explanation) -> Iterator[tuple[str, Value | None]]:
    """The most influential cluster of the first way of clustering, and the most influential row if it has a name."""
    if found.influential_clusters:
        top = next(iter(found.influential_clusters.values()))[0]
        yield from (("top_cluster", top.level), ("top_cluster_change", top.change))
    if found.influential_rows and found.influential_rows[0].id is not None:
        yield from (("top_id", found.influential_rows[0].id), ("top_id_change", found.influential_rows[0].change))


def explained_report(explained: Explained) -> list[Block]:
    model = explained.result.model
    # What these options ask for is in the table of `fwl fit`.
    blocks = (
        for_reading(explained.result) if model.show_controls or model.test or model.bootstrap or model.adjust else []
    )
    if sum(map(len, explained.explanations)) > _MOST_IN_FULL:
        return blocks + _overview(explained)
    for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True):
        blocks.append(comparison(model, fit)[0])  # the heading of `fwl fit`
        blocks += [
            block for term, found in by_term.items() for block in Parts(model, fit, term, found, explained.id).blocks()
        ]
    return blocks


def _overview(explained: Explained) -> list[Block]:
    result, model = explained.result, explained.result.model
    pairs = list(zip(result.fits, explained.explanations, strict=True))
    body = [row for fit, by_term in pairs for row in _rows(fit_label(result, fit), fit, by_term)]
    every = [found for by_term in explained.explanations for found in by_term.values()]
    reasons = dict.fromkeys(reason for found in every for reason in found.undefined.values())
    return [
        [Line(phrases.title(model, model.y, result.fits), "strong"), Line(phrases.errors(model, result.fits))],
        Grid([Row("", _COLUMNS)], body),
        _bounds(explained),
        _most_influential(explained),
        [*(Line(text, "quiet") for text in _LEGEND), *(Line(f"Not defined: {reason}") for reason in reasons)],
    ]


def _label(label: str, fit: Fit, term: str) -> str:
    return label if label and len(fit.fwl) == 1 else ", ".join(filter(None, [label, term]))


def _rows(label: str, fit: Fit, by_term: Mapping[str, Explanation]) -> Iterator[Row]:
    for term, found in by_term.items():
        estimate, flips = fit.fwl[term], found.flips
        place = last_place([estimate])
        shift = None if found.shifts is None else estimate.coef - fit.raw[term].coef
        cells = [
            *(figure(value, place) for value in (estimate.coef, estimate.se, shift)),
            proportion(found.robustness_value),
            *([_size(flips.sign), _size(flips.significance)] if flips else [UNDEFINED] * 2),
            proportion(found.concentration.top_share if found.concentration else None),
        ]
        yield Row(_label(label, fit, term), cells)


def _size(removal: Removal | None) -> str:
    return f"{removal.size:,}" if removal else "none"


def _most_influential(explained: Explained) -> Block:
    """The first of each list, where there are clusters or the rows have names."""
    header, body = [], []
    for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True):
        for term, found in by_term.items():
            tops = [(name, each[0].level, each[0].change) for name, each in (found.influential_clusters or {}).items()]
            if explained.id and found.influential_rows:
                row = found.influential_rows[0]
                tops.append((f"row, by {explained.id}", row.id or f"row {row.row}", row.change))
            if tops:
                header = [Row("moved most without", [cell for name, _, _ in tops for cell in (name, "change")])]
                cells = [cell for _, level, change in tops for cell in (level, significant(change))]
                body.append(Row(_label(fit_label(explained.result, fit), fit, term), cells))
    return Grid(header, body) if body else []


def _bounds(explained: Explained) -> Block:
    header, body = [], []
    for fit, by_term in zip(explained.result.fits, explained.explanations, strict=True):
        for term, found in by_term.items():
            if found.bounds:
                header = [
                    Row("coef, given a confounder", [f"{bound.multiple}× {found.benchmark}" for bound in found.bounds])
                ]
                cells = [figure(bound.coef, last_place([fit.fwl[term]])) for bound in found.bounds]
                body.append(Row(_label(fit_label(explained.result, fit), fit, term), cells))
    return Grid(header, body) if body else []
