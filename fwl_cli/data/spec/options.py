"""Refuse options that are out of range or contradict each other, before any file is opened."""

import math

from fwl_cli.data.spec.items import check_items, with_items
from fwl_cli.errors import InputError
from fwl_cli.records.request import Request

MOST_DRAWS = 10**6


def check_options(request: Request, *, needs_treatment: bool) -> None:
    check_items(request)
    r = with_items(request)
    exact_leverage = r.se in ("hc2", "hc3")
    clustered, lagged = r.se in ("cr1", "cr2", "cr3"), r.se in ("nw", "dk")
    by_cluster = "--bootstrap" if r.bootstrap else f"--se {r.se}" if r.se in ("cr2", "cr3") else None
    faults = [
        (not r.y, "No outcome was given. Name it with --y."),
        (needs_treatment and not r.treat, "No treatment was given. Name it with --treat."),
        (not 0 < r.level < 1, f"--level is {r.level:g}, but must lie between 0 and 1, as in --level 0.95."),
        (r.extra_df < 0, f"--extra-df is {r.extra_df}, but counts parameters and cannot be negative."),
        (r.weights and r.freq_weights, "--weights and --freq-weights cannot be combined. Choose one."),
        (
            r.se and r.cluster and not clustered,
            f"--se {r.se} and --cluster each choose the standard error. Leave one out, or use --se cr1, cr2 or cr3.",
        ),
        ((clustered or by_cluster) and not r.cluster, f"{by_cluster or '--se cr1'} needs clusters. Add --cluster COL."),
        (by_cluster and r.instruments, f"{by_cluster} is not defined with --instruments. Use --se cr1 alone."),
        (
            by_cluster and r.extra_df,
            f"{by_cluster} needs the regressors that --extra-df stands for. "
            "Fit the original file, or use --se cr1 alone.",
        ),
        (
            r.bootstrap is not None and not 1 <= r.bootstrap <= MOST_DRAWS,
            f"--bootstrap is {r.bootstrap}, but takes 1 to {MOST_DRAWS:,} draws, as in --bootstrap 9999.",
        ),
        (r.seed is not None and r.seed < 0, f"--seed is {r.seed}, but cannot be negative."),
        (
            r.seed is not None and not r.bootstrap and str(r.method) != "dml",
            "--seed applies to --bootstrap and --method dml. Add one, or leave it out.",
        ),
        (
            r.se == "conley" and (len(r.coordinates) != 2 or r.cutoff is None),
            "--se conley needs --coordinates LAT LON and --cutoff KM.",
        ),
        (
            r.se != "conley" and (r.coordinates or r.cutoff is not None),
            "--coordinates and --cutoff apply to Conley errors. Add --se conley, or leave them out.",
        ),
        (
            r.cutoff is not None and not 0 < r.cutoff < math.inf,
            f"--cutoff is {r.cutoff}, but must be a positive distance in km, as in --cutoff 100.",
        ),
        (r.no_intercept and r.absorb, "--no-intercept contradicts --absorb: fixed effects include the constant."),
        (r.keep_singletons and not r.absorb, "--keep-singletons applies to --absorb, which was not given."),
        (r.instruments and not r.treat, "--instruments needs a treatment. Name it with --treat."),
        (lagged and (r.time is None or r.lags is None), f"--se {r.se} needs --time COL and --lags L."),
        (not lagged and r.lags is not None, "--lags applies to --se nw and --se dk. Add one, or leave it out."),
        (r.lags is not None and r.lags < 0, f"--lags is {r.lags}, but cannot be negative."),
        (
            r.se == "nw" and r.freq_weights,
            "--se nw contradicts --freq-weights: a repeated row would repeat its period. Use --weights.",
        ),
        (exact_leverage and r.instruments, f"--se {r.se} is not defined with --instruments. Use --se hc1."),
        (
            exact_leverage and r.extra_df,
            f"--se {r.se} needs the leverage of the parameters that --extra-df stands for. "
            "Fit the original file, or use --se hc1.",
        ),
        (
            r.by and r.extra_df,
            "--extra-df cannot be combined with --by: the count differs by group. Fit the original file.",
        ),
    ]
    for found, message in faults:
        if found:
            raise InputError(message)
