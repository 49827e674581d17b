"""The command lines of fwl, the floor and the peers, and the files and environment that they need."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.benchmarks.processes import BenchmarkError, Process, run
from tests.benchmarks.workloads import OUT, Run

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".bench"
SCRIPTS = Path(__file__).with_name("scripts")
FWL = Path(sys.executable).with_name("fwl")
REQUIREMENTS = {
    "fereg": ["fereg==0.4.1"],
    "pyfixest": ["pyfixest==0.60.0"],
    "statsmodels": ["statsmodels"],
    "doubleml": ["doubleml", "lightgbm"],
}


def data_path(name):
    return HOME / "data" / name


def data_file(name):
    """The file, written first if it is not there."""
    path = data_path(name)
    if not path.exists():
        print(f"writing {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "tests.benchmarks.datasets", path], cwd=ROOT, check=True)
    return path


def fwl(spec, scratch):
    extra = [word.replace(OUT, str(scratch)) for word in spec.extra]
    if spec.command == "simulate":
        return Process([FWL, "simulate", scratch / "simulated.parquet", *extra])
    if spec.command == "table":
        saved = scratch / "saved.json"
        saved.write_text(run(fwl(Run(spec.model, extra=("--format", "json")), scratch)).output)
        return Process([FWL, "table", saved, saved])
    path = data_file(spec.model.file)
    model = [] if spec.command == "columns" else spec.model.options()
    arguments = [FWL, spec.command, "-" if spec.piped else path, *model, *extra]
    return Process(arguments, path if spec.piped else None, keep_output=spec.command == "fit")


def floor(model):
    return Process([sys.executable, SCRIPTS / "floor.py", "read", data_file(model.file), *model.columns()])


def plain_copy(model, scratch):
    return Process([sys.executable, SCRIPTS / "floor.py", "copy", data_file(model.file), scratch / "copy.parquet"])


@dataclass(frozen=True)
class Peers:
    others: list[str]  # raced beside each workload's own peer, on the models that they can fit
    python: Path | None
    rscript: str | None

    def processes(self, race):
        """A race's own peer is left out if it needs R, and there is none."""
        model = race.model
        names = [race.peer, *(name for name in self.others if _can_fit(name, model))]
        return {name: self._process(name, model) for name in names if name in REQUIREMENTS or self.rscript}

    def _process(self, name, model):
        path = data_file(model.file)
        if name == "estimatr":
            return Process([self.rscript, SCRIPTS / "estimatr.R", path, *model.columns()])
        if name == "fixest":
            vcov = f"~{model.cluster}" if model.cluster else model.cutoff or ("hetero" if model.se else "iid")
            function = "fepois" if model.method == "poisson" else "feols"
            arguments = [path, ",".join(model.columns()), function, model.formula(), model.treat, vcov, model.weights]
            return Process([self.rscript, SCRIPTS / "fixest.R", *filter(None, arguments)])
        # fereg's own mvsw() is slower than a loop, and takes many times the memory.
        formulas = [each.formula() for each in model.subsets()]
        description = json.dumps(asdict(model) | {"columns": model.columns(), "formulas": formulas})
        return Process([self.python or _environment(name), SCRIPTS / "peer.py", name, path, description])


def _can_fit(name, model):
    if name == "statsmodels":  # dense dummies for millions of rows do not fit in memory
        return bool(model.categories)
    if name == "pyfixest" and (model.cutoff or "[" in model.formula()):
        return False
    return model.method in (None, "poisson")


def find_peers(others, python, rscript):
    found = shutil.which(rscript) if rscript else shutil.which(HOME / "r/bin/Rscript") or shutil.which("Rscript")
    if not found and (rscript or "fixest" in others):
        raise BenchmarkError(
            "Found no R. With --rscript, name an Rscript that has fixest, estimatr, arrow and data.table."
        )
    return Peers(others, python, found)


def _environment(peer):
    python, installed = HOME / "peers/bin/python", HOME / "peers" / "+".join(REQUIREMENTS[peer])
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / "peers"], check=True)
    if not installed.exists():
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "polars", "pyarrow", *REQUIREMENTS[peer]], check=True
        )
        installed.touch()
    return python
