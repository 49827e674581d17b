"""Files that people keep in their repositories must work with every later release."""

import json
from pathlib import Path

SAVED = Path(__file__).parent / "saved"


def test_an_old_check_file_passes_against_old_baselines(fwl):
    run = fwl("check", "--config", SAVED / "checks.toml")
    assert run.code == 0, run.out
    assert run.out.endswith("25 passed, 0 failed\n")


def test_old_results_make_a_table(fwl):
    run = fwl("table", SAVED / "schema_1.json", SAVED / "schema_1_instruments.json")
    assert run.code == 0 and "species=Gentoo" in run.out and "First-stage F" in run.out


def paths(node, path=()):
    if isinstance(node, dict):
        return {path}.union(*(paths(value, (*path, key)) for key, value in node.items()))
    return paths(node[0], path) if isinstance(node, list) and node else {path}


def test_no_key_of_schema_1_has_gone(fwl):
    model = "--y body_mass_g --treat bill_length_mm --instruments flipper_length_mm --absorb species:sex"
    penguins = SAVED.parents[2] / "sample_data" / "penguins.csv"
    now = fwl("fit", penguins, *model.split(), "--cluster", "island", "--format", "json").json
    then = json.loads((SAVED / "schema_1_instruments.json").read_text())
    assert {path for path in paths(then) - paths(now) if "timings" not in path} == set()
