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
REQUIREMENTS = {"fereg": "fereg==0.4.1", "pyfixest": "pyfixest==0.60.0", "statsmodels": "statsmodels"}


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
    model = [] if spec.command == "columns" else ["--y", *spec.y, *spec.model.options()]
    arguments = [FWL, spec.command, "-" if spec.piped else path, *model, *extra]
    return Process(arguments, path if spec.piped else None, keep_output=spec.command == "fit")


def floor(model):
    return Process([sys.executable, SCRIPTS / "floor.py", "read", data_file(model.file), *model.columns()])


def plain_copy(model, scratch):
    return Process([sys.executable, SCRIPTS / "floor.py", "copy", data_file(model.file), scratch / "copy.parquet"])


@dataclass(frozen=True)
class Peers:
    names: tuple[str, ...]
    python: Path
    rscript: str | None

    def processes(self, model):
        # Dense dummies for millions of rows do not fit in memory.
        names = [name for name in self.names if name != "statsmodels" or model.categories]
        return {name: self._fixest(model) if name == "fixest" else self._python(name, model) for name in names}

    def _python(self, name, model):
        description = json.dumps(asdict(model) | {"columns": model.columns()})
        return Process([self.python, SCRIPTS / "peer.py", name, data_file(model.file), description])

    def _fixest(self, model):
        sides = [" + ".join(names) for names in (("x", *model.numbers), model.categories + model.absorb) if names]
        vcov = f"~{model.cluster}" if model.cluster else "hetero" if model.se else "iid"
        arguments = [data_file(model.file), ",".join(model.columns()), "y ~ " + " | ".join(sides), vcov, model.weights]
        return Process([self.rscript, SCRIPTS / "fixest.R", *filter(None, arguments)])


def find_peers(asked, python, rscript):
    """fereg, those asked for, and by default fixest where R has it."""
    rscript = shutil.which(rscript)
    probe = [rscript, "-e", "library(fixest); library(arrow); library(data.table)"]
    wanted = asked is None or "fixest" in asked
    found = wanted and rscript and subprocess.run(probe, capture_output=True).returncode == 0
    if wanted and asked and not found:
        raise BenchmarkError("fixest needs R with fixest, arrow and data.table. Name its Rscript with --rscript.")
    names = tuple(dict.fromkeys(["fereg", *(asked or ()), *(["fixest"] if found else ())]))
    return Peers(names, python or _environment([REQUIREMENTS[name] for name in names if name != "fixest"]), rscript)


def _environment(requirements):
    python = HOME / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / "peers"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "polars", "pyarrow", *requirements], check=True)
    return python
