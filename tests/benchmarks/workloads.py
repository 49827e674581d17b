"""What is timed."""

from dataclasses import dataclass, replace

CONTROLS = tuple(f"c{number}" for number in range(1, 10))
SWEEP_ROWS = {"1k": 1_000, "1m": 1_000_000, "10m": 10_000_000}
OUT = "{out}"  # stands for a scratch folder in a run's options


@dataclass(frozen=True)
class Model:
    """A regression of y on x, in terms that fwl and every peer understand."""

    file: str
    numbers: tuple[str, ...] = CONTROLS
    categories: tuple[str, ...] = ()  # dummies for fwl; the peers absorb them, which is their fastest spelling
    absorb: tuple[str, ...] = ()
    cluster: str | None = None
    weights: str | None = None
    se: str | None = None

    def options(self):
        flags = {
            "--treat": ["x"],
            "--controls": [*self.numbers, *self.categories],
            "--categorical": self.categories if self.file.startswith("long") else (),
            "--absorb": self.absorb,
            "--cluster": [self.cluster],
            "--weights": [self.weights],
            "--se": [self.se],
        }
        return [word for flag, values in flags.items() if any(values) for word in (flag, *values)]

    def columns(self):
        named = ["y", "x", *self.numbers, *self.categories, *self.absorb, self.cluster, self.weights]
        return list(dict.fromkeys(filter(None, named)))


@dataclass(frozen=True)
class Run:
    """One fwl process."""

    model: Model
    command: str = "fit"
    extra: tuple[str, ...] = ()
    y: tuple[str, ...] = ("y",)
    piped: bool = False


@dataclass(frozen=True)
class Race:
    """fwl against the peers. The goal is a multiple of fereg's speed."""

    model: Model
    goal: float = 1.0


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

HEADLINE = {
    "small": Race(replace(ARTICLE, file="article-1000.csv"), 1.1),
    "article": Race(ARTICLE, 2),
    "article-csv": Race(ARTICLE_CSV, 1.3),
    "tall": Race(TALL, 2),
    "two-way": Race(TWO_WAY, 2),
    "three-way": Race(THREE_WAY, 2),
    "ring": Race(replace(TWO_WAY, absorb=("worker", "year", "ring")), 2),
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
_TO_PARQUET, _TO_PNG = ("-o", f"{OUT}/rows.parquet"), ("-o", f"{OUT}/plot.png")
RATIOS = {
    "na-marks": Ratio(Run(replace(ARTICLE, file="marks.csv")), Run(ARTICLE_CSV), 1.5),
    "semicolons": Ratio(Run(replace(ARTICLE, file="semicolons.csv")), Run(ARTICLE_CSV), 1.5),
    "residualize": Ratio(Run(TALL, "residualize", _TO_PARQUET), Run(TALL), 1.5, copy=True),
    "ten-outcomes": Ratio(Run(_OUTCOMES, y=("y*",)), Run(_OUTCOMES), 2),
    "groups": Ratio(Run(_MILLION, extra=("--by", "g")), Run(_MILLION), 3),
    "plot-article": Ratio(Run(ARTICLE, "plot", _TO_PNG), Run(ARTICLE), 2, allowance=0.5),
    "plot-two-way": Ratio(Run(TWO_WAY, "plot", _TO_PNG), Run(TWO_WAY), 2, allowance=0.5),
    "explain-article": Ratio(Run(ARTICLE, "explain"), Run(ARTICLE), 4),
    "explain-two-way": Ratio(Run(TWO_WAY, "explain"), Run(TWO_WAY), 4),
}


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
    piped = {f"{name}, piped": replace(run, piped=True) for name, run in runs.items()}
    return runs | piped | {"simulate": Run(plain, "simulate", ("--rows", str(rows))), "table": Run(plain, "table")}


_ENDINGS = ("parquet", "csv", "csv.gz", "arrow", "jsonl")
_FORMATS = ("json", "csv", "markdown", "latex")
