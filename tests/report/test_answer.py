"""`estimate` is the answer in every format, and a thin term is explained wherever its p is shown."""

import csv
import io
from dataclasses import replace

import pytest

from fwl_cli.records.result import Estimate, Thin, WaldTest
from fwl_cli.report.formats.latex import to_latex
from fwl_cli.report.formats.markdown import to_markdown
from fwl_cli.report.formats.rows import to_csv
from fwl_cli.report.formats.terminal import to_terminal
from fwl_cli.report.views.fits import for_paper, for_reading, in_brief
from tests.report.records import make_fit, make_result

LONE = Estimate(2.0, 0.5, 4.0, None, None, None), Thin(1.04, "state", 0.0002, "state = Ohio")
FEW = Estimate(2.0, 0.5, 4.0, 0.156, -4.35, 8.35, df=1.2), Thin(2.2, "state", 0.037)


def thin_fit(answer, thin, terms=1, **changes):
    fit = make_fit({f"d{number}": (2.0, 0.5) for number in range(terms)}, **changes)
    fwl = fit.fwl | {"d0": replace(fit.fwl["d0"], **vars(answer))}
    own = {"d0": answer}
    return replace(fit, estimate=fit.estimate | own, ols=fit.ols | own, fwl=fwl, thin={"d0": thin})


def words(blocks):
    text = to_terminal(blocks)
    assert max(map(len, text.splitlines())) <= 80
    return " ".join(text.split())


@pytest.mark.parametrize("layout", [for_reading, for_paper, in_brief])
@pytest.mark.parametrize(("terms", "groups"), [(1, 1), (5, 1), (1, 7)])
def test_every_layout_explains_a_thin_term(layout, terms, groups):
    def shown(case):
        fits = [thin_fit(*case, terms, group={"g": g} if groups > 1 else None) for g in range(groups)]
        return layout(make_result(*fits))

    assert "rests on state = Ohio, so it has no p-value or interval" in words(shown(LONE))
    for text in (words(shown(FEW)), to_markdown(shown(FEW)), to_latex(shown(FEW))):
        assert all(part in text for part in ("2.2 clusters of state", "1.2", "0.037"))


def test_csv_and_the_paper_take_the_answer_and_not_fwl():
    fit = make_fit(estimate={"x": Estimate(7.25, 0.5, 14.5, None, None, None, df=3.5)})
    (row,) = csv.DictReader(io.StringIO(to_csv(make_result(fit))))
    assert [row[name] for name in ("coef", "p", "ci_low", "df", "term_df", "vif")] == [
        "7.25",
        "",
        "",
        "338",
        "3.5",
        "3.42",
    ]
    assert "7.250" in words(for_paper(make_result(fit)))


@pytest.mark.parametrize("groups", [1, 7])
def test_a_joint_test_without_a_p_names_its_terms(groups):
    joint = WaldTest(("d0", "d1"), 9.0, None, None, ("d0",))
    fits = [thin_fit(*LONE, 2, joint=joint, group={"g": g}) for g in range(groups)]
    assert "carry d0. Join thin periods or levels" in words(for_reading(make_result(*fits)))


def test_a_moderator_is_not_said_to_be_a_control_that_reverses_the_sign():
    assert "reverse the sign" in words(for_reading(make_result()))
    assert "reverse" not in words(for_reading(make_result(treat=(("x",), ("x", "species")))))
    assert "reverse" not in words(for_reading(make_result(controls=(("species",), ("species", "x")))))


def test_the_table_says_when_the_methods_share_their_partialling():
    shared = words(for_reading(make_result(make_fit(shared_partialling=True, orthogonality=3e-12))))
    assert "share the partialling out" in shared and "3e-12" in shared
    assert "partialling" not in words(for_reading(make_result()))


def test_shared_work_is_summed_and_told_once():
    fits = [make_fit(group={"g": g}, timings={"read": seconds}) for g, seconds in enumerate((2.0, 0.5))]
    text = words(for_reading(make_result(*fits)))
    assert text.count("reading") == 1 and "reading 2.50 s" in text


def test_many_terms_take_one_table_which_shows_a_disagreement():
    fit = make_fit({f"t={number}": (1.0, 0.1) for number in range(6)})
    assert words(for_reading(make_result(fit))).count("t=3 1.000") == 1
    apart = replace(fit, agree=False, ols=fit.ols | {"t=3": replace(fit.ols["t=3"], coef=1.777)})
    assert "1.777" in words(for_reading(make_result(apart)))
