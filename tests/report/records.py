"""Results made by hand, so that a renderer can be given any figure or name."""

import math
from dataclasses import replace

from fwl_cli.records.request import Model
from fwl_cli.records.result import ColumnUse, DroppedRows, Estimate, Fit, FwlEstimate, Result, WaldTest

AWKWARD = ["[red]", "a|b", "50%_x", "<&>", "=1+1", "\x1b[31mesc", "two\nlines", r"\input{x}", "$a^b$ ~#", "*b* `c`"]
AWKWARD += ["价格", "Δβ é ą ж", "[link](x)", "@SUM(A1)", "-- x", "1. y"]


def estimate(coef, se):
    return Estimate(coef, se, coef / se, math.erfc(abs(coef / se) / 2**0.5), coef - 1.96 * se, coef + 1.96 * se, df=338)


def make_fit(terms=None, **changes):
    """`terms` maps each treatment to its coefficient and SE."""
    terms = terms or {"x": (0.19989, 0.01749)}
    fit = Fit(
        outcome="y",
        group=None,
        n=342,
        parameters=4,
        cluster_parameters=None,
        df=338,
        dropped_rows=DroppedRows(),
        missing_by_column={},
        dropped_controls={},
        treatments=dict.fromkeys(terms, ColumnUse("number")),
        controls={"species": ColumnUse("category", 3, "Adelie")},
        absorbed={},
        se_type="iid",
        clusters={},
        raw={term: estimate(-coef / 2, se * 1.1) for term, (coef, se) in terms.items()},
        ols={term: estimate(*figures) for term, figures in terms.items()},
        fwl={
            term: FwlEstimate(**vars(estimate(coef, se)), naive_se=se * 0.99, vif=3.42, partial_r2=0.279)
            for term, (coef, se) in terms.items()
        },
        estimate={term: estimate(*figures) for term, figures in terms.items()},
        vcov={a: {b: terms[a][1] ** 2 * (a == b) for b in terms} for a in terms},
        joint=WaldTest(tuple(terms), 130.6, 8.7e-26),
        tests={},
        first_stage=None,
        agree=True,
        difference=2e-16,
        r2=0.769,
        within_r2=None,
        timings=dict.fromkeys(["read", "sums", "ols", "fwl_step1", "fwl_step2", "fwl_step3", "fwl"], 0.0012),
        warnings=(),
    )
    return replace(fit, **changes)


def make_result(*fits, failures=(), **options):
    fits = fits or (make_fit(),)
    model = Model(
        y=tuple(dict.fromkeys(fit.outcome for fit in fits)),
        treat=tuple((name,) for name in fits[0].treatments),
        controls=tuple((name,) for name in fits[0].controls),
        by=tuple(fits[0].group or ()),
    )
    return Result(replace(model, **options), fits, tuple(failures))


def awkward_result(groups):
    """Every awkward name as a term, and the first few as groups too."""
    terms = dict.fromkeys(AWKWARD, (-1.5, 0.25))
    controls = dict.fromkeys(AWKWARD, ColumnUse("category", 2, "=1+1"))
    fits = [make_fit(terms, outcome="[red]", group={"a|b": name}, controls=controls) for name in AWKWARD[:groups]]
    return make_result(*fits)
