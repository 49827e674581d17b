import random
import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from fwl_cli.records.result import Absorbed, Caution, ColumnUse, DroppedRows, Failure, FirstStage, WaldTest
from fwl_cli.report.formats.terminal import to_terminal
from fwl_cli.report.views.fits import for_paper, for_reading
from fwl_cli.report.views.notices import failure_lines, warning_lines
from tests.report.records import awkward_result, estimate, make_fit, make_result


def table(result):
    return to_terminal(for_reading(result))


def prose(result):
    return " ".join(table(result).split())


def test_the_comparison():
    text = prose(make_result())
    assert text.startswith("y on x, controlling for species (3 levels) 342 rows used classical SE · 338 df")
    assert "no controls -0.0999 0.0192 -5.19" in text
    for method in ("full OLS", "FWL"):
        assert f"{method} 0.1999 0.0175 11.43 3.0e-30 0.1656 to 0.2342 1.2 ms" in text
    assert "The controls reverse the sign." in text
    assert "VIF 3.42 · partial R² 0.279 · step 3 alone would report SE 0.0173" in text


@pytest.mark.parametrize("seed", range(30))
def test_any_names_and_scales_fit_80_columns_with_every_number_whole(seed):
    draw = random.Random(seed)
    names = [draw.choice("x价") * draw.choice([1, 12, 130]) + str(i) for i in range(draw.choice([1, 2, 6]))]
    scales = {name: 10 ** draw.uniform(-14, 14) for name in names}
    fits = [
        make_fit({name: (draw.gauss(0, 50) * se, se) for name, se in scales.items()}, group={"g": "g" * 90 + str(i)})
        for i in range(draw.choice([1, 5]))
    ]
    for layout in (for_reading, for_paper):
        text = to_terminal(layout(make_result(*fits)))
        assert max(map(cell_len, text.splitlines())) <= 80
        numbers = [float(word) for word in re.findall(r"-?\d+\.?\d*(?:e[+-]\d+)?", text)]
        for each in (each for fit in fits for each in fit.fwl.values()):
            for value in (each.coef, each.se):
                assert any(abs(number - value) <= each.se / 20 for number in numbers)


def test_says_what_was_dropped_and_why():
    fit = make_fit(
        dropped_rows=DroppedRows(filtered=10, missing=5, zero_weight=2, singleton=1),
        missing_by_column={"y": 1, "x": 4},
        dropped_controls={"age": "absorbed by the fixed effects"},
    )
    text = prose(make_result(fit))
    assert "18 dropped (10 outside --where; 5 missing x in 4, y in 1; 2 of zero weight; 1 alone in" in text
    assert "Dropped age (absorbed by the fixed effects)." in text


def test_seventy_controls_take_two_lines():
    controls = {f"c{i}": ColumnUse("number") for i in range(70)} | {"kind": ColumnUse("category", 31, "C0")}
    result = make_result(make_fit(controls=controls))
    assert "kind (31 levels) and 70 numbers (c0, c1 … c69)" in prose(result)
    assert "342 rows used" in table(result).splitlines()[1:3]


def test_effects_instruments_tests_and_controls():
    fit = make_fit(
        absorbed={"worker": Absorbed(4099, 4098, True)},
        within_r2=0.125,
        se_type="cluster",
        clusters={"worker": 4099},
        first_stage={"x": FirstStage(4.2, ((None, -0.5), (0.25, None)))},
        tests={"x*": WaldTest(("x",), 2.5, 0.115)},
    )
    fit = replace(fit, ols={**fit.ols, "age": estimate(7.25, 0.5)})
    options = {"absorb": (("worker",),), "cluster": (("worker",),), "instruments": (("z",),)}
    text = prose(make_result(fit, **options))
    for expected in (
        "instrumented by z",
        "SE clustered by worker (4,099 clusters)",
        "within R² 0.125",
        "worker 4,099 4,098 yes",
        "full 2SLS 0.1999",
        "First-stage F 4.20 · Anderson–Rubin 95% set -∞ to -0.5000 and 0.2500 to ∞",
        "F(1, 338) = 2.50, p = 0.115",
        "age 7.250 0.500",
    ):
        assert expected in text
    many = prose(make_result(*(replace(fit, group={"g": i}) for i in range(5)), **options))
    for expected in ("age (control)", "2.50 0.115", "4.20", "-∞ to -0.5000", "0.125"):
        assert expected in many


def test_many_groups_take_a_line_each():
    lines = table(make_result(*(make_fit({"x": (i, 0.5)}, group={"g": f"g{i}"}) for i in range(200)))).splitlines()
    assert len(lines) < 215
    assert [line.split()[:2] for line in lines if re.match(r"g\d", line)] == [[f"g{i}", f"{i}.000"] for i in range(200)]


@pytest.mark.parametrize("colour", [False, True])
def test_names_stay_text(colour):
    text = to_terminal(for_reading(awkward_result(1)), colour=colour)
    assert ("\x1b[1m" in text) == colour
    assert "\x1b[31mesc" not in text
    for name in ("[red] ", r"\x1b[31mesc ", r"two\nlines "):
        assert f"\n{name}" in text


def test_a_warning_shared_by_many_fits_is_said_once():
    same = Caution("few_clusters", "Few clusters.")
    fits = [
        make_fit(group={"g": i}, warnings=(same, Caution("collinear", f"VIF {i}."))[: 2 - (i < 40)]) for i in range(50)
    ]
    lines = warning_lines(make_result(*fits))
    assert lines[:2] == ["Few clusters. [few_clusters]", "g=40: VIF 40. [collinear]"]
    assert len(lines) == 5 and lines[-1].startswith("and 7 more")


def test_a_failure_names_its_group():
    result = make_result(make_fit(group={"g": "a"}), failures=[Failure("y", {"g": "b"}, "No rows.")])
    assert failure_lines(result) == ["g=b: No rows."]
