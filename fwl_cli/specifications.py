"""Fit every specification of --steps or --optional to one sample.

Each can be fitted alone, under any variance and method. Subsets are taken together where they follow from the same
sums. An item that prevents this, such as an absorbed factor or one of several collinear controls, is held out and
then in, which leaves two smaller families of subsets.
"""

from collections.abc import Sequence
from dataclasses import replace

from fwl_cli.batch import Sample
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.methods import Answer, Method
from fwl_cli.records.request import Item, Model, Progress
from fwl_cli.records.result import Failure, Fit
from fwl_cli.records.specifications import Specification, count_of, specifications_of, specified, subsets_of
from fwl_cli.regression.fitted import EntangledError, item_to_fix
from fwl_cli.report.views.notices import specification_label

MOST_ROWS_FITTED = 5 * 10**9  # over all the fits that take their own passes
LEAST_ROWS = 25_000  # a fit of fewer rows takes about as long
LEVERAGE_SAVING = 4  # under HC2 and HC3 each subset meets every row, but this many take as long as one fit
SLOWNESS = {"poisson": 8, "dml": 300, "cr2": 5, "cr3": 5, "conley": 30}  # in fits by least squares
LEAST_TOGETHER = 2  # items

Records = Sequence[Fit | Failure]


def fit_specifications(model: Model, sample: Sample, method: Method, progress: Progress | None) -> Answer:
    """`sample` is that of the fullest model, which `model` is."""
    sample = method.common_sample(method.model_for(model, sample.outcomes), sample)
    wanted, work = specifications_of(model), _Work(model, sample, method, progress)
    if model.steps:
        for added in wanted:
            work.alone(added)
    else:
        work.refuse_long()
        work.family((), model.optional)
    found = ((added, work.found[frozenset(added)]) for added in wanted)
    return Answer([replace(each, specification=added) for added, own in found for each in own], None)


class _Work:
    def __init__(self, model: Model, sample: Sample, method: Method, progress: Progress | None) -> None:
        self.model, self.sample, self.method, self.progress = model, sample, method, progress
        self.found: dict[frozenset[str], Records] = {}

    def refuse_long(self) -> None:
        """Before any fit."""
        free = list(self.model.optional)
        while len(free) >= LEAST_TOGETHER and (item := self._item_to_fix((), free)):
            free.remove(item)
        subsets = count_of(self.model)
        fits = subsets >> len(free) if len(free) >= LEAST_TOGETHER else subsets
        if self.model.se in ("hc2", "hc3"):
            fits = max(fits, subsets // LEVERAGE_SAVING)
        self._require(fits)

    def _require(self, fits: int) -> None:
        rows = self.sample.rows
        slowness = SLOWNESS.get(self.model.method, 1) * SLOWNESS.get(self.model.se_type, 1)
        if fits > (most := MOST_ROWS_FITTED // max(rows, LEAST_ROWS) // slowness):
            raise InputError(
                f"--optional would take as long as {fits:,} fits of {rows:,} rows, and the limit for such fits is "
                f"{most:,}. Join some items with commas, as in a,b, or move some to --controls. Subsets share most "
                "work under least squares without instruments, with the SEs iid, hc0, hc1, cr1, nw and dk."
            )

    def family(self, fixed: Specification, free: Sequence[Item], first: Answer | None = None) -> None:
        """Every subset of `free`, each with `fixed`. `first` is the fit with none of them, if that is at hand."""
        item = self._item_to_fix(fixed, free) if len(free) >= LEAST_TOGETHER else next(iter(free), None)
        if item is None:
            first = first or self.alone(fixed)
            try:
                self._together(fixed, free, first)
                return
            except EntangledError as error:
                item = error.item
        others = [each for each in free if each is not item]
        self.family(fixed, others, first)
        del first  # so that its level tables are freed
        self.family((*fixed, item.name), others)

    def alone(self, added: Specification) -> Answer:
        sample, own = self.sample, specified(self.model, added)
        try:
            answer = self.method.fit(self.method.model_for(own, sample.outcomes), sample)
            if fewer := [fit.n for fit in answer.records if isinstance(fit, Fit) and fit.n != sample.n]:
                raise NotEstimableError(f"It can use {fewer[0]:,} of the {sample.n:,} rows that the others share.")
        except NotEstimableError as error:
            answer = Answer([Failure(name, sample.group, str(error)) for name in sample.outcomes], None)
        except InputError as error:
            raise InputError(f"With {specification_label(added)}: {error}") from None
        self._keep(added, answer.records)
        return answer

    def _together(self, fixed: Specification, free: Sequence[Item], first: Answer) -> None:
        subsets = [(*fixed, *added) for added in subsets_of([item.name for item in free])]
        fits = [record for record in first.records if isinstance(record, Fit)]
        failures = [record for record in first.records if isinstance(record, Failure)]
        found: Sequence[Sequence[Fit] | None] = [()] * len(subsets)
        # What fails in the same words with none of the items and with all of them fails with any.
        if free and failures and failures != [r for r in self.alone(subsets[-1]).records if isinstance(r, Failure)]:
            raise EntangledError(free[0])
        if first.fitted and fits:
            found = first.fitted.subsets(specified(self.model, subsets[-1]), free, fits) if free else [fits]
        self._require(found.count(None))
        for added, own in zip(subsets, found, strict=True):
            if own is None:
                self.alone(added)
            elif free:
                self._keep(added, [*own, *failures])

    def _item_to_fix(self, fixed: Specification, free: Sequence[Item]) -> Item | None:
        return item_to_fix(specified(self.model, {*fixed, *(item.name for item in free)}), free, self.sample)

    def _keep(self, added: Specification, records: Records) -> None:
        self.found[frozenset(added)] = records
        if self.progress:
            self.progress("specifications", len(self.found), count_of(self.model))
