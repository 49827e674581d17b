import random

import pytest

from fwl_cli.report.figures import figure, last_place, p_value, share
from tests.report.records import estimate


def test_a_figure_is_right_to_a_hundredth_of_its_se_at_any_scale():
    draw = random.Random(1)
    for _ in range(2000):
        se = 10 ** draw.uniform(-200, 200) if draw.random() < 0.3 else 10 ** draw.uniform(-9, 11)
        each = estimate(se * draw.choice([-1, 1]) * 10 ** draw.uniform(-4, 5), se)
        for value in (each.coef, each.se, each.ci_low):
            text = figure(value, last_place([each]))
            assert abs(float(text) - value) <= se / 100
            assert len(text) <= 16


def test_a_tiny_se_beside_a_large_coefficient_is_not_shown_as_zero():
    each = estimate(1234.5, 1e-13)
    assert float(figure(each.se, last_place([each]))) == pytest.approx(1e-13, abs=0)
    assert float(figure(each.coef, last_place([each]))) == 1234.5


@pytest.mark.parametrize(
    ("value", "text"), [(0.0, "<1e-300"), (8.7e-26, "8.7e-26"), (0.0421, "0.042"), (1.0, "1.000"), (None, "n/a")]
)
def test_p_values(value, text):
    assert p_value(value) == text


@pytest.mark.parametrize(("value", "text"), [(0.99996, "0.99996"), (2e-6, "2.0e-06"), (0.2791, "0.279"), (1, "1.000")])
def test_a_share_is_not_rounded_to_nothing_or_all(value, text):
    assert share(value) == text
