"""Every specification against its own, ordinary fit on the rows that they share."""

import dataclasses
import re
from unittest import mock

import numpy as np
import polars as pl
import pytest

from fwl_cli import specifications
from fwl_cli.errors import InputError, NotEstimableError
from fwl_cli.regression.subsets import records as subset_records
from tests import frames

# What describes the work or the rows that were left out, and not the answer.
_OF_THE_RUN = {"transforms", "timings", "difference", "orthogonality", "shared_partialling", "specification"}
_OF_THE_RUN |= {"dropped_rows", "missing_by_column"}


def panel(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    place = np.arange(rows)
    data = {"unit": place // 10, "year": place % 10, "shop": rng.integers(0, 7, rows)}
    data |= {name: rng.normal(size=rows) + 0.4 * data["shop"] for name in ("a", "b", "c", "d", "z")}
    data["kind"], data["tone"] = rng.choice(list("pqr"), rows), rng.choice(list("uv"), rows)
    data["arm"] = rng.choice(["A", "B", "C"], rows)
    data["x"] = data["a"] + data["z"] + (data["kind"] == "p") + rng.normal(size=rows)
    data["y"] = 0.5 * data["x"] + data["b"] - data["a"] + rng.normal(size=rows) * (1 + np.abs(data["x"]))
    data["y2"] = 1e6 * (data["c"] + rng.normal(size=rows))
    data["w"], data["f"] = rng.uniform(0.2, 3, rows), rng.integers(1, 4, rows)
    data["p"], data["q"], data["r"] = ((data["kind"] == level) * 1.0 for level in "pqr")
    data["post"] = (data["year"] >= 4 + data["unit"] % 8) * 1
    data["fixed"] = np.sin(data["unit"])
    data["rare"], data["lone"] = (data["unit"] % 15 == 0) * rng.normal(size=rows), (place == 3) * 1.0
    data["date"] = 2000.0 + data["year"]
    data["date2"], data["date3"] = data["date"] ** 2, data["date"] ** 3
    data["copy"], data["exact"] = 2 * data["x"] - data["a"], data["x"] + data["a"] + data["b"]
    return pl.DataFrame(data)


def assert_same(found, wanted, path=""):
    if dataclasses.is_dataclass(wanted):
        found, wanted = ({k: v for k, v in vars(each).items() if k not in _OF_THE_RUN} for each in (found, wanted))
    if isinstance(wanted, dict):
        assert list(found) == list(wanted), path
        for key in wanted:
            assert_same(found[key], wanted[key], f"{path}.{key}")
    elif isinstance(wanted, tuple | list):
        assert len(found) == len(wanted), (path, found, wanted)
        for place, each in enumerate(wanted):
            assert_same(found[place], each, f"{path}[{place}]")
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=1e-5 if path.endswith("p") else 1e-7, abs=1e-11), path
    else:
        assert found == wanted, path


def own_options(options, added):
    options = {key: value for key, value in options.items() if key not in ("steps", "optional", "batch", "held")}
    for item in added:
        role = "absorb" if item.startswith("absorb=") else "controls"
        options[role] = f"{options.get(role, '')} {item.removeprefix('absorb=')}"
    named = set(re.split(r"\W", " ".join(options.get(role, "") for role in ("treat", "controls"))))
    return options | {"reference": [pair for pair in options.get("reference", []) if pair.split("=")[0] in named]}


def compare(data, **options):
    """Returns how many specifications were fitted alone."""
    work = specifications._Work
    with mock.patch.object(work, "alone", autospec=True, side_effect=work.alone) as alone:
        result = frames.run(data, **options)
    records = [*result.fits, *result.failures]
    count = 2 ** len(options["optional"]) if "optional" in options else len(options["steps"]) + 1
    added = dict.fromkeys(record.specification for record in records)
    assert len(added) == count
    for each in added:
        own = [record for record in records if record.specification == each]
        try:
            wanted = frames.run(data, **own_options(options, each))
        except NotEstimableError as error:
            assert [record.message for record in own] == [str(error)]
        else:
            assert_same(own, [*wanted.fits, *wanted.failures], str(each))
    assert all(fit.agree and fit.difference < 1e-6 for fit in result.fits)
    return alone.call_count


def test_a_field_that_the_subsets_do_not_know_is_never_copied(monkeypatch):
    options = {"y": "y", "treat": "x", "optional": ["a", "b"]}
    assert compare(panel(), **options) == 1
    monkeypatch.setattr(subset_records, "KEPT", subset_records.KEPT - {"outcome_mean"})
    assert compare(panel(), **options) == 4


VARIANCES = [
    {},
    *({"se": se} for se in ("iid", "hc0", "hc1", "hc2", "hc3")),
    {"cluster": "unit"},
    {"cluster": "shop"},
    {"cluster": "shop", "df": "conventional"},
    {"cluster": "unit year"},
    {"se": "nw", "time": "year", "panel": "unit", "lags": 2},
    {"se": "dk", "time": "year", "lags": 2},
]
MODELS = [
    {},
    {"absorb": "unit year", "controls": "d", "weights": "w"},
    {"treat": "x arm", "y": "y y2", "controls": "tone", "freq_weights": "f", "level": 0.9},
]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("variance", VARIANCES, ids=str)
def test_subsets_follow_from_one_fit(variance, model):
    if "lags" in variance:
        model = {key: value for key, value in model.items() if key != "freq_weights"}
    assert compare(panel(), optional=["a", "b,c", "kind"], **variance, **model) == 1


@pytest.mark.parametrize(
    ("options", "most_alone"),
    [
        ({"optional": ["a", "absorb=unit", "b", "absorb=year"], "cluster": "unit"}, 4),
        ({"optional": ["a", "b", "p", "q", "r"], "se": "hc1"}, 8),  # dummies that sum to one
        ({"optional": ["fixed", "a", "b"], "absorb": "unit"}, 2),
        ({"optional": ["a", "b", "c"], "controls": "p q r"}, 1),
        ({"optional": ["spline(a,3)", "b*kind", "c"]}, 8),
        ({"steps": ["a", "absorb=unit[year]"], "absorb": "unit"}, 3),
        ({"optional": ["a,b", "b,c", "a:d"], "no_intercept": True}, 1),
        ({"optional": ["kind", "a", "b"], "no_intercept": True}, 2),
        ({"optional": ["kind", "a", "b"], "reference": ["kind=q"], "se": "hc3"}, 1),
        ({"optional": ["a", "kind", "a:kind", "b", "c"]}, 8),
        ({"optional": ["kind", "a", "b"], "treat": "arm:kind"}, 2),
        ({"optional": ["date", "date2", "date3", "a"], "se": "hc1"}, 16),
        ({"optional": ["a", "b", "c"], "treat": "date date2"}, 1),
        ({"optional": ["a", "b", "c"], "treat": "x rare", "cluster": "unit"}, 1),  # few clusters carry it
        ({"optional": ["a", "b", "c"], "treat": "x lone", "se": "hc1"}, 8),  # it rests on one row
        ({"optional": ["a", "b", "lone"], "se": "hc3"}, 1),  # a leverage of one
        ({"optional": ["a", "b", "c"], "y": "exact"}, 3),
        ({"optional": ["copy", "a", "b", "c", "d"]}, 8),  # two items explain the treatment
        ({"optional": ["a", "b", "c", "absorb=unit"], "treat": "fixed"}, 3),
        ({"optional": ["a", "b", "c"], "y": "y fixed", "absorb": "unit"}, 2),
        ({"optional": ["a", "b", "c"], "extra_df": 5, "cluster": "unit"}, 1),
        ({"optional": ["a", "b", "c"], "by": "tone", "cluster": "unit"}, 2),
        ({"optional": ["a", "b", "c"], "batch": 70, "held": False, "absorb": "unit", "se": "hc2"}, 1),
        ({"optional": ["a", "b"], "instruments": "z", "cluster": "unit"}, 4),
        ({"optional": ["a", "b"], "treat": "x arm", "test": ["arm", "arm=B,x"], "cluster": "shop"}, 1),
        ({"optional": ["a", "b"], "treat": "x arm", "test": ["arm=B = x"]}, 4),
        ({"optional": ["a", "b"], "controls": "c", "test": ["c = x"]}, 4),
        ({"optional": ["a", "b", "c"], "treat": "x arm", "y": "y y2", "adjust": "holm"}, 1),
        ({"optional": ["a", "b"], "cluster": "shop", "se": "cr2"}, 4),
        ({"optional": ["a", "b"], "cluster": "shop", "se": "cr3"}, 4),
        ({"optional": ["a", "b"], "cluster": "shop", "bootstrap": 99}, 4),
        ({"optional": ["a", "absorb=shop"], "y": "f", "method": "poisson"}, 4),
        ({"optional": ["a", "kind"], "method": "experiment", "treat": "arm"}, 4),
        ({"optional": ["a", "b"], "method": "did", "treat": "post", "panel": "unit", "time": "year"}, 4),
        ({"steps": ["a", "kind"], "method": "dml", "controls": "b"}, 3),
        ({"optional": ["a", "b"], "se": "conley", "coordinates": ["c", "d"], "cutoff": 30}, 4),
        ({"optional": ["a", "b"], "treat": "post", "absorb": "unit year"}, 4),  # staggered
        ({"optional": ["ln(w)", "b*kind", "c"]}, 2),
        ({"optional": ["absorb=unit[year]", "a", "b"], "absorb": "unit", "cluster": "unit"}, 2),
        ({"optional": ["a", "b"], "show_controls": True}, 4),
        ({"steps": ["a,b", "kind", "absorb=unit,year"], "instruments": "z", "weights": "w"}, 4),
    ],
    ids=str,
)
def test_awkward_subsets_equal_their_own_fits(options, most_alone):
    assert compare(panel(), **options) <= most_alone


@pytest.mark.parametrize("seed", range(6))
def test_scales_offsets_and_near_collinearity_cost_no_digits(seed):
    rng, data = np.random.default_rng(seed), panel(seed=seed)
    gap, noise = 10 ** rng.uniform(-5, -1, 2)
    data = data.with_columns(
        b=(pl.col("a") + gap * pl.col("b")) * 10 ** rng.uniform(-8, 8),
        c=pl.col("c") + 10 ** rng.uniform(0, 5),
        y=(pl.col("x") + pl.col("d") + noise * pl.col("y")) * 10 ** rng.uniform(-3, 9),
        w=pl.col("w") ** 4,
    ).sample(fraction=1, shuffle=bool(seed % 2), seed=seed)
    compare(data, optional=["a", "b", "c", "d"], weights="w", absorb="shop", **VARIANCES[2 * seed % 10])


def test_leverage_is_corrected_over_many_rows():
    assert compare(panel(2500), optional=["a", "b"], se="hc3", freq_weights="f", absorb="unit") == 1


def test_the_rows_are_those_of_the_fullest_model():
    data = panel().with_columns(a=pl.when(pl.int_range(600) % 10 > 0).then("a"))
    data = data.with_columns(b=pl.when((pl.col("unit") > 0) | (pl.col("year") == 1)).then("b"))
    shared = data.drop_nulls().filter(pl.col("unit") > 0)  # The first unit is left with one row.
    for fit in frames.run(data, optional=["a", "b", "absorb=unit"], se="hc1").fits:
        assert (fit.n, fit.dropped_rows.singleton) == (59 * 9, 1)
        wanted = frames.fit(shared, **own_options({"se": "hc1"}, fit.specification))
        assert_same(fit.estimate, wanted.estimate)


def test_subsets_count_in_binary_and_agree_with_dense_least_squares():
    data, names = panel(), ["a", "b", "c", "d", "z", "p", "date"]
    for number, fit in enumerate(frames.run(data, optional=names, se="hc0").fits):
        chosen = [name for bit, name in enumerate(names) if number >> bit & 1]
        design = np.column_stack([data.select("x", *chosen).to_numpy(), np.ones(len(data))])
        levers, y = np.linalg.pinv(design), data["y"].to_numpy()
        assert list(fit.specification) == chosen
        assert fit.estimate["x"].coef == pytest.approx(levers[0] @ y, rel=1e-8)
        assert fit.estimate["x"].se == pytest.approx(np.linalg.norm(levers[0] * (y - design @ levers @ y)), rel=1e-7)


def test_too_much_work_is_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr(specifications, "MOST_ROWS_FITTED", 4 * specifications.LEAST_ROWS)
    with pytest.raises(InputError, match="as long as 8 fits of 600 rows, and the limit for such fits is 4"):
        frames.run(panel(), optional=["a", "b", "c"], instruments="z")
    assert len(frames.run(panel(), optional=["a,b", "c"], instruments="z").fits) == 4
    assert len(frames.run(panel(), optional=["a", "b", "c"]).fits) == 8
