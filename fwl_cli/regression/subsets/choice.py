"""When subsets can follow from one model's sums, and when that is quicker than fitting each."""

import re
from collections.abc import Sequence

from fwl_cli.batch import Sample, factor_of
from fwl_cli.records.request import Item, Model, Term, term_name
from fwl_cli.regression.variance import variance_of
from fwl_cli.regression.variance.classical import Classical
from fwl_cli.regression.variance.clusters.cr1 import Clustered
from fwl_cli.regression.variance.driscoll_kraay import DriscollKraay
from fwl_cli.regression.variance.newey_west import NeweyWest
from fwl_cli.regression.variance.robust import Robust

MOST_PRODUCTS = 2000
# Rough costs in nanoseconds: of a fit, of each of its rows, of a product in a row, and of a multiplication in a matrix.
FIT, ROW, PRODUCT, MULTIPLICATION = 3e6, 100, 4, 0.05


class EntangledError(Exception):
    """These subsets cannot be taken together. They may, once `item` is held in or out."""

    def __init__(self, item: Item) -> None:
        self.item = item


def _follows_from_sums(model: Model, sample: Sample) -> bool:
    """Whether all that a fit reports is a function of its coefficients, its variance matrix and its G*."""
    if model.method != "ols" or model.instruments or model.show_controls or model.bootstrap:
        return False
    # A pattern holds an equals sign only after the name of a category. Any other test may restrict a control.
    pieces = [piece.split("=") for test in model.test for piece in re.split("[,:]", test)]
    patterns = all(len(sides) == 1 or (len(sides) == 2 and sides[0].strip() in sample.categories) for sides in pieces)
    return patterns and type(variance_of(model)) in (Classical, Robust, Clustered, NeweyWest, DriscollKraay)


def item_to_fix(model: Model, items: Sequence[Item], sample: Sample) -> Item | None:
    """One that has to be held in or out, so that the others can vary together. `model` is the fullest."""
    if not _follows_from_sums(model, sample):
        return items[-1]
    for item in items:
        if item.absorb or item.slopes or not all(_is_dense(term, model, sample) for term in terms_of(model, [item])):
            return item
    q = _width([*terms_of(model, items), *model.treat], sample)
    products, subsets = q * (q + 1) // 2 + q * len(sample.outcomes), 2 ** len(items)
    each_row = products * (PRODUCT + MULTIPLICATION * products * (not model.cluster))
    together = sample.rows * (2 * ROW + each_row) + subsets * products**2 * MULTIPLICATION * 4 * len(model.treat)
    if products > MOST_PRODUCTS or together > subsets * (FIT + ROW * sample.rows):
        return widest(model, items, sample)
    return None


def widest(model: Model, items: Sequence[Item], sample: Sample) -> Item:
    return max(items, key=lambda item: _width(terms_of(model, [item]), sample))


def terms_of(model: Model, items: Sequence[Item]) -> list[Term]:
    names = {name for item in items for name in item.controls}
    return [term for term in model.controls if term_name(term) in names]


def _width(terms: Sequence[Term], sample: Sample) -> int:
    factors = [factor_of(term, sample.categories) for term in terms]
    return sum(len(sample.factors[factor]) - 1 if factor else 1 for factor in factors)


def _is_dense(term: Term, model: Model, sample: Sample) -> bool:
    """It adds the same columns whatever else is in the model, and changes no other term's reference level."""
    crossed = [other for other in model.regressors if len(other) > 1 and factor_of(other, sample.categories)]
    if any(set(term) <= set(other) for other in crossed):
        return False
    factor = factor_of(term, sample.categories)
    return not factor or (not model.no_intercept and len(sample.factors[factor]) > 1)
