"""What is timed."""

import re
from dataclasses import dataclass, replace
from itertools import combinations

from tests.benchmarks.drawn import draw_shape

CONTROLS = tuple(f"c{number}" for number in range(1, 10))
SWEEP_ROWS = {"1k": 1_000, "1m": 1_000_000, "10m": 10_000_000}
OUT = "{out}"  # stands for a scratch folder in a run's options


@dataclass(frozen=True)
class Model:
    """A regression, in terms that fwl and the peers understand."""

    file: str
    numbers: tuple[str, ...] = CONTROLS
    categories: tuple[str, ...] = ()  # dummies for fwl; the peers absorb them, which is their fastest spelling
    absorb: tuple[str, ...] = ()
    cluster: str | None = None
    weights: str | None = None
    se: str | None = None
    y: str = "y"
    treat: str = "x"
    method: str | None = None
    optional: tuple[str, ...] = ()
    cutoff: int | None = None  # of Conley's errors, in km

    def options(self):
        flags = {
            "--y": [self.y],
            "--treat": [self.treat],
            "--controls": [*self.numbers, *self.categories],
            "--categorical": self.categories if self.file.startswith("long") else (),
            "--absorb": self.absorb,
            "--cluster": [self.cluster],
            "--weights": [self.weights],
            "--se": [self.se],
            "--method": [self.method],
            "--optional": self.optional,
            "--coordinates": self.coordinates(),
            "--cutoff": [self.cutoff],
        }
        return [str(word) for flag, values in flags.items() if any(values) for word in (flag, *values)]

    def formula(self):
        """In fixest's notation, which fereg and pyfixest share."""
        subsets = [f"mvsw({', '.join(self.optional)})"] if self.optional else []
        sides = [self.treat, *self.numbers, *subsets], self.categories + self.absorb
        return f"{self.y} ~ " + " | ".join(" + ".join(side) for side in sides if side)

    def subsets(self):
        chosen = (each for size in range(len(self.optional) + 1) for each in combinations(self.optional, size))
        return [replace(self, numbers=self.numbers + each, optional=()) for each in chosen]

    def coordinates(self):
        return ("lat", "lon") if self.cutoff else ()

    def columns(self):
        effects = re.findall(r"\w+", " ".join(self.absorb))
        regressors = [self.treat, *self.numbers, *self.optional, *self.categories]
        named = [self.y, *regressors, *effects, self.cluster, self.weights, *self.coordinates()]
        return list(dict.fromkeys(filter(None, named)))


@dataclass(frozen=True)
class Run:
    """One fwl process."""

    model: Model
    command: str = "fit"
    extra: tuple[str, ...] = ()
    piped: bool = False


@dataclass(frozen=True)
class Race:
    """fwl against a peer. `least` and `goal` are multiples of that peer's speed."""

    model: Model
    least: float = 1
    goal: float = 2
    peer: str = "fereg"
    agreement: float = 1e-6  # the peers stop iterating at about this accuracy


@dataclass(frozen=True)
class Ratio:
    """`run` should take at most `limit` times the sum of `base`, `allowance` seconds and, with `copy`, a plain copy."""

    run: Run
    base: Run
    limit: float
    allowance: float = 0.0
    copy: bool = False
    bulky: bool = False  # the run's file needs a check of the free disk, and is deleted afterwards


def numbered(count):
    return tuple(f"c{number + 1}" for number in range(count))


ARTICLE = Model("article.parquet", numbered(70), ("category",))
ARTICLE_CSV = replace(ARTICLE, file="article.csv")
TALL = Model("panel.parquet", se="hc1")
TWO_WAY = Model("panel.parquet", absorb=("worker", "year"), cluster="worker")
THREE_WAY = replace(TWO_WAY, absorb=("worker", "year", "firm"))
SALES = Model("sales.parquet", numbered(2), absorb=("user", "shop"), cluster="shop")
SHOPS = Model("shops.parquet", numbered(2), absorb=("unit", "week"), cluster="unit")

HEADLINE = {
    "small": Race(replace(ARTICLE, file="article-1000.csv"), 1.5, 2),
    "article": Race(ARTICLE, 2, 2.3),
    "article-csv": Race(ARTICLE_CSV, 1.4, 1.8),
    "tall": Race(TALL, 2.5, 3),
    "two-way": Race(TWO_WAY, 2, 2.5),
    "three-way": Race(THREE_WAY, 2, 2.5),
    "ring": Race(replace(TWO_WAY, absorb=("worker", "year", "ring")), 2, 3),
    "sales": Race(SALES, 1.5, 2),
    "sales-csv": Race(replace(SALES, file="sales.csv", absorb=("user",)), 1.3, 2),
    "levels": Race(replace(SHOPS, treat="level"), 3, 10),
}

FEATURES = {
    "slopes": Race(replace(SHOPS, absorb=("unit[week]", "week")), 1.2, 2),
    "poisson": Race(replace(SHOPS, y="sold", method="poisson"), 1, 2),
    "subsets": Race(replace(SHOPS, numbers=(), optional=numbered(6)), 5, 10),
    "experiment": Race(Model("shops.parquet", numbered(8), treat="arm", method="experiment"), 6, 12, "estimatr"),
    "conley": Race(Model("points.parquet", numbered(2), se="conley", cutoff=100), peer="fixest"),
    # The two draw different folds, so they agree only to within sampling error.
    "dml": Race(Model("curved.parquet", method="dml"), peer="doubleml", agreement=0.02),
}

SHAPES = {
    "wide": Race(Model("wide.parquet", numbered(400))),
    "unsorted": Race(replace(THREE_WAY, file="unsorted.parquet")),
    "text-ids": Race(replace(THREE_WAY, file="text.parquet")),
    "skewed": Race(replace(THREE_WAY, file="skewed.parquet")),
    "missing": Race(replace(TWO_WAY, file="missing.parquet")),
    "weights": Race(replace(TWO_WAY, file="mixed-10000000.parquet", weights="w")),
    "other-cluster": Race(replace(TWO_WAY, cluster="firm")),
}

_OUTCOMES, _MILLION = Model("outcomes.parquet"), Model("mixed-1000000.parquet")
_STATES = replace(SHOPS, file="shops-1000000.parquet", cluster="state")
_ADOPTION, _PANEL = replace(SHOPS, treat="post"), ("--panel", "unit", "--time", "week")
_TERMS = replace(SHOPS, file="terms.parquet", y="winsor(y, 0.01)", numbers=("lag(x)", "spline(c1, 4)"))
_PRECOMPUTED = replace(_TERMS, y="clipped", numbers=("lagged", "s1", "s2", "s3", "s4"))
_TWELVE = Model("wide-1000000-12.parquet", numbered(12))
_TO_PARQUET, _TO_PNG = ("-o", f"{OUT}/rows.parquet"), ("-o", f"{OUT}/plot.png")
RATIOS = {
    "na-marks": Ratio(Run(replace(ARTICLE, file="marks.csv")), Run(ARTICLE_CSV), 1.5),
    "semicolons": Ratio(Run(replace(ARTICLE, file="semicolons.csv")), Run(ARTICLE_CSV), 1.5),
    "residualize": Ratio(Run(TALL, "residualize", _TO_PARQUET), Run(TALL), 1.5, copy=True),
    "ten-outcomes": Ratio(Run(replace(_OUTCOMES, y="y*")), Run(_OUTCOMES), 2),
    "groups": Ratio(Run(_MILLION, extra=("--by", "g")), Run(_MILLION), 3),
    "plot-article": Ratio(Run(ARTICLE, "plot", _TO_PNG), Run(ARTICLE), 2, allowance=0.5),
    "plot-two-way": Ratio(Run(TWO_WAY, "plot", _TO_PNG), Run(TWO_WAY), 2, allowance=0.5),
    "explain-article": Ratio(Run(ARTICLE, "explain"), Run(ARTICLE), 4),
    "explain-two-way": Ratio(Run(TWO_WAY, "explain"), Run(TWO_WAY), 4),
    "terms": Ratio(Run(_TERMS, extra=_PANEL), Run(_PRECOMPUTED), 2.5),
    "cr2": Ratio(Run(replace(_STATES, se="cr2")), Run(_STATES), 2),
    "cr3": Ratio(Run(replace(_STATES, se="cr3")), Run(_STATES), 2),
    "bootstrap": Ratio(Run(_STATES, extra=("--bootstrap", "9999")), Run(_STATES), 2),
    "did": Ratio(Run(replace(_ADOPTION, absorb=(), method="did"), extra=_PANEL), Run(_ADOPTION), 2.5),
    "4096-subsets": Ratio(Run(replace(_TWELVE, numbers=(), optional=numbered(12))), Run(_TWELVE), 5),
}


def drawn(seed):
    races = {}
    for number in range(1, 31):
        shape = draw_shape(seed, number)
        model = Model(
            f"drawn-{seed}-{number}.{shape.ending}",
            numbered(shape.controls),
            absorb=tuple(shape.factors),
            cluster=shape.cluster,
            weights="w" if shape.weights else None,
        )
        races[f"{number:02}: {shape}"] = Race(model)
    return races


def _capped(rows):
    return Run(Model(f"long-{rows}.parquet", CONTROLS[:7], ("g",), cluster="g"), extra=("--memory", "1G"))


HUGE = {"100m-rows": Ratio(_capped(100_000_000), _capped(10_000_000), 12, bulky=True)}


def sweep(rows):
    """Every command, format and SE type, each varied from one plain fit, from a file and from a pipe."""
    plain = Model(f"mixed-{rows}.parquet")
    effects = replace(plain, absorb=("worker", "year"))
    runs = {
        **{f"fit {ending}": Run(replace(plain, file=f"mixed-{rows}.{ending}")) for ending in _ENDINGS},
        **{f"fit --format {name}": Run(plain, extra=("--format", name)) for name in _FORMATS},
        **{f"fit --se {se}": Run(replace(plain, se=se)) for se in ("hc0", "hc1", "hc2", "hc3")},
        "fit --se nw": Run(replace(plain, se="nw"), extra=("--time", "year", "--panel", "worker", "--lags", "2")),
        "fit --cluster": Run(replace(plain, cluster="firm")),
        "fit --cluster two-way": Run(replace(plain, cluster="firm"), extra=("--cluster", "year")),
        "fit --weights": Run(replace(plain, weights="w")),
        "fit --instruments": Run(plain, extra=("--instruments", "z")),
        "fit --absorb": Run(effects),
        "fit --absorb --se hc3": Run(replace(effects, se="hc3")),
        "fit --where --derive": Run(plain, extra=("--derive", "r = x / w", "--where", "r > -1")),
        "fit --by": Run(plain, extra=("--by", "year")),
        "check": Run(plain, "check", ("--expect", "coef > 0")),
        "residualize to csv": Run(plain, "residualize"),
        "residualize to parquet": Run(plain, "residualize", _TO_PARQUET),
        "plot to terminal": Run(plain, "plot"),
        "plot to png": Run(plain, "plot", _TO_PNG),
        "explain": Run(plain, "explain"),
        "columns": Run(plain, "columns"),
    }
    shops = replace(SHOPS, file=f"shops-{rows}.parquet")
    states, pooled = replace(shops, cluster="state"), replace(shops, absorb=(), cluster=None)
    runs |= {
        "shops fit": Run(shops),
        "shops lag, winsor and spline": Run(
            shops, extra=("--controls", "lag(x)", "winsor(c3, 0.01)", "spline(c4, 4)", *_PANEL)
        ),
        "shops slopes": Run(replace(shops, absorb=("unit[week]", "week"))),
        "shops --test": Run(shops, extra=("--test", "x = c1")),
        **{f"shops --se {se}": Run(replace(states, se=se)) for se in ("cr2", "cr3")},
        "shops --bootstrap": Run(states, extra=("--bootstrap", "9999")),
        "shops --se dk": Run(replace(shops, cluster=None, se="dk"), extra=("--time", "week", "--lags", "4")),
        "shops poisson": Run(replace(shops, y="sold", method="poisson")),
        "shops experiment": Run(replace(pooled, treat="arm", method="experiment")),
        "shops did": Run(replace(shops, treat="post", absorb=(), method="did"), extra=_PANEL),
        "shops --steps": Run(shops, extra=("--steps", "c3", "c4", "c5", "c6")),
        "shops --optional": Run(shops, extra=("--optional", "c3", "c4", "c5", "c6", "c7", "c8")),
        "shops --fitted": Run(shops, "residualize", ("--fitted", "--only", *_TO_PARQUET)),
        "shops columns --by": Run(shops, "columns", ("--by", "arm")),
    }
    piped = {f"{name}, piped": replace(run, piped=True) for name, run in runs.items()}
    return runs | piped | {"simulate": Run(plain, "simulate", ("--rows", str(rows))), "table": Run(plain, "table")}


_ENDINGS = ("parquet", "csv", "csv.gz", "arrow", "jsonl")
_FORMATS = ("json", "csv", "markdown", "latex")
