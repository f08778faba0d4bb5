"""How the arguments of `feature_effects` become designs, and which are refused."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from support.effects import (
    COUNTS,
    GROUP,
    PAIR,
    SIZE,
    TRUTH,
    WIDTH,
    assert_recovers,
    designs,
    simulated,
)

import jaxcount as jc
from jaxcount.effects.shuffles import shuffles

slow = pytest.mark.slow
CODES = np.arange(SIZE) % 3 + 1
ABOUT = pd.DataFrame(
    {"group": GROUP, "dose": CODES, "age (y)": np.arange(SIZE) ** 1.1, "copy": GROUP}
)
DESCRIBED = jc.Counts(COUNTS, row_data=ABOUT)


def test_groups_that_never_share_a_stratum_are_compared_through_a_third():
    groups = np.where(PAIR < 10, GROUP, np.where(GROUP == "a", "c", "b"))
    _, indirect = designs(groups, strata=PAIR)
    assert (len(indirect.rows), np.linalg.matrix_rank(indirect.within_strata)) == (SIZE, 2)


def test_a_word_for_missing_is_no_group_unless_it_is_listed():
    def groups_with(third, groups=None):
        found = designs([*GROUP[3:], *[third] * 3], groups=groups)
        return {group.name for design in found for group in design.groups}

    for gap in "NA", "n/a", "Not reported", "not determined", "not specified":
        with pytest.warns(UserWarning, match="no variable are left out: 3"):
            assert groups_with(gap) == {"a", "b"}
        assert groups_with(gap, [gap, "a"]) == {gap, "a"}
    with pytest.warns(UserWarning, match="'None' is compared as a group"):
        assert groups_with("None") == {"a", "b", "None"}
    assert groups_with("not treated") == {"a", "b", "not treated"}
    with pytest.raises(ValueError, match="'A' and 'a' of variable look alike"):
        groups_with("A")


def test_rows_with_missing_metadata_are_named():
    ages = pd.Series([*map(str, range(SIZE - 1)), "None"], [f"s{i}" for i in range(SIZE)])
    counts = jc.Counts(COUNTS, row_names=ages.index)
    with pytest.warns(UserWarning, match="no age are left out: 1, such as 's39'"):
        (design,) = designs(GROUP, counts, adjust_for=ages.rename("age")[::-1])
    assert (np.diff(design.columns[:, 1]) > 0).all()


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        (GROUP, {"adjust_for": {"batch": GROUP == "a"}}, "confounded with 'batch'"),
        (GROUP, {"strata": GROUP}, "confounded with the strata"),
        (["c", *GROUP[1:]], {}, "'c' has only one row"),
        (["a"] * SIZE, {}, "nothing to compare"),
        ([None] * SIZE, {}, "Every row has no"),
        (GROUP[1:], {}, "each of the 40 rows"),
        ("group", {}, "no metadata column"),
        (GROUP, {"groups": ["a", "z"]}, "No row has 'z'"),
        (GROUP, {"continuous": "age"}, "the design has"),
        (GROUP, {"continuous": "variable"}, "also 'a'"),
        (GROUP, {"against": "a"}, "one of 'rest'"),
        (np.arange(SIZE), {"against": "rest"}, "No group"),
        (GROUP, {"depth": np.arange(SIZE)}, "row 0 has 0"),
        ([*map(str, range(SIZE - 1)), ">90"], {}, "also '>90'"),
    ],
)
def test_a_bad_design_is_refused(variable, options, message):
    with pytest.raises(ValueError, match=message):
        jc.feature_effects(COUNTS, variable, **options)


@slow
def test_shuffles_stay_within_the_design_and_give_no_calls():
    sex = PAIR % 2
    (design,) = designs(GROUP, adjust_for=[sex.astype(str)])
    for shuffled in shuffles(design, np.random.default_rng(0), 5):
        assert np.bincount(sex, shuffled.columns[:, 0] > 0).tolist() == [10, 10]
        assert (shuffled.columns != design.columns).any()
    calls = jc.feature_effects(COUNTS, GROUP, strata=PAIR, num_shuffles=10).attrs["shuffled_calls"]
    assert len(calls) == 10
    assert np.count_nonzero(calls) <= 3


@pytest.mark.parametrize(
    ("covariate", "options", "num_columns"),
    [
        (CODES, {}, 2),
        (CODES * 1.0, {}, 2),
        (CODES * 100, {}, 2),
        (CODES.astype(str), {}, 2),
        (PAIR + 1, {}, 19),
        ((PAIR // 4 / 3).astype(str), {}, 4),
        (CODES, {"continuous": True}, 1),
        (CODES.astype(str), {"continuous": "adjust_for"}, 1),
        (CODES / 2, {}, 1),
        (PAIR + 40, {}, 1),
    ],
)
def test_codes_and_texts_are_levels(covariate, options, num_columns):
    (design,) = designs(GROUP, adjust_for=covariate, **options)
    assert design.columns.shape[1] == 1 + num_columns


def test_tested_codes_are_asked_about_unless_they_are_labels():
    def names(variable, counts=DESCRIBED, **options):
        return [design.name for design in designs(variable, counts, **options)]

    with pytest.raises(ValueError, match="values 1, 2, 3, which could be groups or amounts"):
        names("dose")
    assert names("dose", continuous="dose") == ["dose"]
    assert names("dose", groups=[1, 2, 3]) == ["2 vs 1", "3 vs 1"]
    assert names("label", jc.Counts(COUNTS, labels=CODES)) == ["2 vs 1", "3 vs 1"]
    assert names("dose", formula="~ C(dose)") == ["C(dose)[T.2]", "C(dose)[T.3]"]
    assert names("dose", formula="~ np.log(dose) + bs(`age (y)`, df=4)") == ["np.log(dose)"]
    assert names("dose", formula="~ I(dose**2) + dose", continuous=True) == ["dose"]
    assert names("age (y)", formula="~ `age (y)`") == ["age (y)"]


@pytest.mark.parametrize(
    ("variable", "formula", "message"),
    [
        ("dose", "~ dose", r"write C\(dose\)"),
        ("group", "y ~ group", "nothing before ~"),
        ("group", "~ group + (1 | dose)", "cannot be read"),
        ("group", "~ group + sex", "no metadata column"),
        ("dose", "~ group", r"terms \['group'\].*'group\[T.b\]'"),
        ("group[T.b] = 1", "~ group", "weighted sum"),
        ("Intercept", "~ group", "confounded|same in every row"),
        ("group", "~ group + copy", "confounded with 'copy"),
        ("group", "~ group + log(dose - 1)", "not finite"),
        ("group", "~ group + log(copy)", "cannot be read"),
        ("group", "~ group + print(dose)", "more than arithmetic"),
        ("group", "~ group + np.load('a')", "more than arithmetic"),
        ("group", "~ group + I(dose.__class__)", "more than arithmetic"),
        ("group", "~ 1", "no variable"),
        (GROUP, "~ group", "must be texts"),
    ],
)
def test_a_bad_formula_is_refused(variable, formula, message):
    with pytest.raises(ValueError, match=message):
        jc.feature_effects(DESCRIBED, variable, formula=formula)


def test_a_variable_may_be_named_like_a_transform():
    counts = jc.Counts(COUNTS, row_data=pd.DataFrame({"Treatment": GROUP, "center": CODES}))
    formula = "~ C(center) + C(Treatment, contr.treatment('b'))"
    (design,) = designs("Treatment", counts, formula=formula)
    assert design.columns.shape[1] == 3
    assert design.sides[:2].tolist() == [1, -1]


def test_dates_as_text_are_amounts_on_request():
    days = pd.date_range("2020-01-01", periods=SIZE).strftime("%Y-%m-%d")
    (design,) = designs(days, continuous="variable")
    assert design.unit == pytest.approx(2 * np.arange(SIZE).std())


def test_subjects_are_strata_only_for_a_change_within_them():
    subject = np.arange(SIZE) // 4
    (within,) = designs(GROUP, subject=subject)
    (between,) = designs(GROUP[subject], subject=subject)
    assert (within.num_strata, between.num_strata) == (10, 1)
    assert within.sandwich == pytest.approx((9 / 10, 9))
    assert between.sandwich == pytest.approx((1 - 4 / 20, 8))

    # Two subjects are in both groups, which is no reason to leave out the other eight.
    (mixed,) = designs(np.where(subject < 2, GROUP, GROUP[subject]), subject=subject)
    assert (mixed.num_strata, len(mixed.rows)) == (1, SIZE)
    (nested,) = designs(GROUP, subject=subject, strata=subject // 5)
    (crossed,) = designs(GROUP, subject=subject, strata=PAIR % 2)
    assert (nested.num_strata, crossed.num_strata) == (10, 2)
    with pytest.raises(ValueError, match="only one subject"):
        designs(subject == 0, subject=subject)


@pytest.mark.parametrize("is_between", [False, True])
def test_a_subjects_rows_are_shuffled_together(is_between):
    subject = np.arange(SIZE) // 4
    group = GROUP[subject] if is_between else GROUP
    (design,) = designs(group, subject=subject)
    found = list(islice(shuffles(design, np.random.default_rng(0), 100), 5))
    assert len(found) == 5
    for shuffled in found:
        assert (pd.Series(shuffled.sides).groupby([subject, group]).nunique() == 1).all()
        assert shuffled.sides.sum() == 0
        assert abs(shuffled.sides @ design.sides) < SIZE


@slow
def test_a_formula_gives_interactions_and_any_contrast():
    about = pd.DataFrame({"drug": GROUP, "line": np.where(PAIR % 2, "y", "x"), "run": PAIR // 7})
    interacts = (about.drug == "b") & (about.line == "y")
    batches = np.random.default_rng(1).normal(0, 1, (3, WIDTH))[about.run]
    effects = batches + np.outer(interacts, TRUTH) - np.outer(about.drug == "b", TRUTH / 2)
    counts = jc.Counts(simulated(effects, dispersion=30.0, mean=200.0), row_data=about)

    def tested(variable, formula="~ run + drug * line"):
        return jc.feature_effects(counts, variable, formula=formula)

    assert_recovers(tested("line:drug"))
    assert_recovers(tested("drug"), -TRUTH / 2)
    in_y = tested("drug[T.b] + drug[T.b]:line[T.y]")
    assert_recovers(in_y, TRUTH / 2)
    with_y_first = tested("drug", "~ C(run) + drug * C(line, contr.treatment('y'))")
    pd.testing.assert_series_equal(
        in_y.statistic, with_y_first.statistic, check_like=True, atol=0.01, rtol=0.005
    )
    plain = jc.feature_effects(counts, "drug", adjust_for="run")
    pd.testing.assert_series_equal(tested("drug", "run + drug").lower, plain.lower, check_like=True)


@slow
@pytest.mark.parametrize("role", ["subject", "strata"])
def test_rows_without_a_partner_are_left_out_with_a_warning(role):
    with pytest.warns(UserWarning, match="nothing to be compared with .* left out: 1, such as"):
        table = jc.feature_effects(COUNTS[1:], GROUP[1:], **{role: PAIR[1:]})
    assert table.attrs["num_rows"] == {"b vs a": len(COUNTS) - 2}
