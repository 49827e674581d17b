"""CASE and coalesce over a column with declared levels, which keep their codes, labels and order."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import polars as pl

from fwl_cli.data.spec.sql.operands import Operand, Scope, code_of, is_numeral
from fwl_cli.data.spec.sql.steps import Said
from fwl_cli.data.spec.sql.tree import Node, columns_in, operands_of, operation_of, slots, to_expression
from fwl_cli.data.types.labels import Labels, Unranked, levels_type, spelt, with_unlabelled


def recoder(scope: Scope, values: Sequence[Operand]) -> Callable[[Operand], Operand] | None:
    """How to give one set of labels to values that are each labelled or constant. None where they are not."""
    if not (labelled := [each for each in values if each.labels]):
        return None
    choices = [_choices(each.node) for each in values if not each.labels]
    if None in choices or len({each.is_text for each in labelled}) > 1:
        return None
    constants = dict.fromkeys(value for found in choices for value in found or () if value is not None)
    labels, is_category = _joined([each.labels or {} for each in labelled]), labelled[0].is_text
    codes = {constant: code_of(constant, labels) for constant in constants}
    new = [code for code in codes.values() if code not in labels]
    words = [code for code in new if isinstance(code, str)]
    numbers = [code for code in new if code not in words]
    is_ranked = not (words or isinstance(labels, Unranked))
    # A fraction, such as a mean that fills a gap, is no level.
    if any(code % 1 for code in numbers) or not (is_ranked or is_category):
        return None
    if all(isinstance(code, str) and is_numeral(code) for code in (*labels, *words)) and words:
        return None  # Numbers that are stored as text need no labels to be in order.
    if is_category:
        # New levels that have no place come last, so that the reference stays.
        named = {code: spelt(code) for code in new}
        labels = with_unlabelled(labels, numbers) if is_ranked else Unranked({**labels, **named})
        codes = {constant: labels[code] for constant, code in codes.items()}
        if any(not isinstance(constant, str) for constant in codes):
            said = "keeps its column's labels, so a code there stands for its label. --numeric gives the codes."
            scope.steps.append(Said(scope.source(labelled[0]), "labels_kept", f"{scope.origin} {said}"))
    dtype = levels_type(labels) if is_category else pl.Float64()

    def convert(operand: Operand) -> Operand:
        if operand.labels:
            cells = operand.expression.cast(pl.String) if is_category else operand.expression
        elif own := {value: codes[value] for value in _choices(operand.node) or () if value is not None}:
            cells = pl.coalesce(pl.when(operand.expression == value).then(pl.lit(to)) for value, to in own.items())
        else:
            return operand
        return replace(scope.of(cells.cast(dtype)), labels=labels)

    return convert


def _choices(node: Node) -> list[Any] | None:
    """The constants that an expression picks from, unless it may give anything else."""
    if any(map(columns_in, branches := _branches(node))):
        return None
    values = [pl.select(to_expression(branch)).item() for branch in branches]
    return values if all(value is None or type(value) in (int, float, str) for value in values) else None


def _branches(node: Node) -> list[Node]:
    """Those of a CASE at any depth, each within the casts that gave them one type."""
    if "Ternary" in node:
        return [leaf for branch in operands_of(node)[1:] for leaf in _branches(branch)]
    if operation_of(node) not in ("Cast", "StripSuffix"):
        return [node]
    found = []
    for leaf in _branches(operands_of(node)[0]):
        found.append(deepcopy(node))
        holder, key = slots(found[-1])[0]
        holder[key] = leaf
    return found


def _joined(sets: Sequence[Labels]) -> Labels:
    """They have one order if one of them holds the rest, or if they agree on sorted numeric codes."""
    pairs = list(dict.fromkeys(pair for labels in sorted(sets, key=len, reverse=True) for pair in labels.items()))
    joined, names = dict[Any, str](), set[str]()
    for code, name in pairs:
        if name not in names:
            joined[name if code in joined else code] = name
            names.add(name)
    if not any(isinstance(labels, Unranked) for labels in sets) and list(joined.items()) == pairs:
        if all(list(each) == [code for code in joined if code in each] for each in sets) and joined in sets:
            return joined
        if all(isinstance(code, float) for code in joined) and all(list(each) == sorted(each) for each in sets):
            return dict(sorted(pairs))
    return Unranked(joined)
