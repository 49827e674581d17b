"""Refuse options that are out of range or contradict each other, before any file is opened."""

from fwl_cli.data.spec.items import check_items, with_items
from fwl_cli.errors import InputError
from fwl_cli.records.request import Request


def check_options(request: Request, *, needs_treatment: bool) -> None:
    check_items(request)
    r = with_items(request)
    exact_leverage = r.se in ("hc2", "hc3")
    faults = [
        (not r.y, "No outcome was given. Name it with --y."),
        (needs_treatment and not r.treat, "No treatment was given. Name it with --treat."),
        (not 0 < r.level < 1, f"--level is {r.level:g}, but must lie between 0 and 1, as in --level 0.95."),
        (r.extra_df < 0, f"--extra-df is {r.extra_df}, but counts parameters and cannot be negative."),
        (r.weights and r.freq_weights, "--weights and --freq-weights cannot be combined. Choose one."),
        (r.se and r.cluster, f"--se {r.se} and --cluster each choose the standard error. Leave one out."),
        (r.no_intercept and r.absorb, "--no-intercept contradicts --absorb: fixed effects include the constant."),
        (r.keep_singletons and not r.absorb, "--keep-singletons applies to --absorb, which was not given."),
        (r.instruments and not r.treat, "--instruments needs a treatment. Name it with --treat."),
        (r.se == "nw" and (r.time is None or r.lags is None), "--se nw needs --time COL and --lags L."),
        (
            r.se != "nw" and (r.time or r.panel or r.lags is not None),
            "--time, --lags and --panel apply to Newey-West errors. Add --se nw, or leave them out.",
        ),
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
