"""What is given for each row follows the rows' names, and columns follow names and gene IDs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import jaxcount as jc
from jaxcount.counts.alignment import for_each_row
from jaxcount.effects.studies import Request, study_of

KINDS = np.array(["b", "t"]).repeat(6)
VALUES = np.random.default_rng(0).poisson(np.where(KINDS[:, None] == "b", [9, 0, 3], [0, 9, 3]))


def classifier():
    return jc.NaiveBayes(process="nbp", refine=False, random_state=0)


@pytest.mark.parametrize(
    ("names", "index", "expected"),
    [
        (list("abc"), list("cab"), [1, 2, 0]),
        (range(3), [2, 0, 1], [1, 2, 0]),
        ([2, 0, 1], range(3), [2, 0, 1]),
        (["7", "12", "9"], [9, 7, 12], [1, 2, 0]),
        (list("ca"), list("abc"), [2, 0]),
        (list("aab"), list("ba"), [1, 1, 0]),
        (list("abc"), range(3), [0, 1, 2]),
        (list("abc"), list("xyz"), [0, 1, 2]),
        (range(1, 4), range(3), [0, 1, 2]),
        (range(3), [7, 0, 1], [0, 1, 2]),
    ],
)
def test_the_same_labels_are_matched_and_others_go_by_position(names, index, expected):
    values = pd.Series(range(len(index)), pd.Index(index))
    assert for_each_row("y", values, pd.Index(names)).tolist() == expected


@pytest.mark.parametrize(("names", "index"), [("abc", "cax"), ("aab", "baa")])
def test_names_that_contradict_the_positions_are_refused(names, index):
    with pytest.raises(ValueError, match="go by position, pass its values"):
        for_each_row("y", pd.Series(range(3), list(index)), pd.Index(list(names)))


@pytest.mark.parametrize("index", [None, list("abcdefghijkl")])
def test_labels_weights_and_groups_in_another_order(index):
    frame = pd.DataFrame(VALUES, index)
    labels = pd.Series(KINDS, index)[::-1]
    weights = pd.Series(np.where(KINDS == "b", 2.0, 1.0), index)[::-1]
    assert jc.Counts(frame, labels=labels).labels.tolist() == KINDS.tolist()
    assert study_of(jc.Counts(frame), Request(labels)).tested[0].tolist() == KINDS.tolist()
    model = classifier().fit(frame, labels, sample_weight=weights)
    in_order = classifier().fit(frame, KINDS, sample_weight=weights.to_numpy()[::-1])
    np.testing.assert_allclose(model.predict_log_proba(frame), in_order.predict_log_proba(frame))
    assert model.score(frame, labels) == 1
    assert model.score(frame, ["b"] * 12, sample_weight=weights) == pytest.approx(2 / 3)


def test_tables_that_name_their_features_in_another_way_are_refused():
    genes = ["Cd4", "Cd8a", "Lyz", "Ms4a1", "Nkg7", "C3"]
    frame = pd.DataFrame(np.tile(VALUES, 2), columns=genes)
    for model in classifier(), make_pipeline(jc.FeatureFilter(min_df=1), classifier()):
        model.fit(frame, KINDS)
        with pytest.raises(ValueError, match="No column name matches"):
            model.predict(frame.iloc[:, :5].rename(columns=str.upper))
        with pytest.raises(ValueError, match="spelt in another way"):
            model.predict(frame.rename(columns=str.upper))


def test_a_text_may_be_all_unseen():
    model = make_pipeline(jc.TextCounter(), jc.FeatureFilter(), classifier())
    model.fit(["late goal", "no goal", "close vote", "the vote"], list("ssnn"))
    assert model.predict_proba(["quite new"]).sum() == pytest.approx(1)


def test_genes_are_matched_by_their_ids():
    def genes(order, names, ids):
        return jc.Counts(
            VALUES[:, order], column_names=names, column_data=pd.DataFrame({"id": ids}, names)
        )

    training = genes([0, 1, 2], ["TBCE", "TBCE-1", "ACTB"], ["ENSG1", "ENSG2", "ENSG3"])
    swapped = genes([1, 0, 2], ["TBCE", "TBCE-1", "NEW"], ["ENSG2.4", "ENSG1.1", "ENSG3.9"])
    by_id = pd.DataFrame(VALUES, columns=["ENSG1", "ENSG2", "ENSG3"])
    for model in make_pipeline(jc.FeatureFilter(min_df=1), classifier()), classifier():
        expected = model.fit(training, KINDS).predict_proba(training)
        for others in swapped, by_id:
            np.testing.assert_allclose(model.predict_proba(others), expected)
    another = genes([0, 1, 2], ["TBCE", "TBCE-1", "ACTB"], ["ENSG1", "ENSG2", "ENSG9"])
    assert model.overlap(another).known_features == pytest.approx(2 / 3)


def test_rows_add_up_with_the_metadata_that_they_share():
    about = pd.DataFrame({"who": np.arange(12) % 3, "kind": KINDS, "cell": np.arange(12)})
    counts = jc.Counts(VALUES, column_names=list("xyz"), row_data=about, labels="kind")
    summed = counts.sum_rows(["kind", "who"])
    expected = pd.DataFrame(VALUES).groupby([about.kind, about.who]).sum()
    np.testing.assert_array_equal(summed.matrix.toarray(), expected)
    assert summed.row_names.tolist() == [f"{kind} / {who}" for kind, who in expected.index]
    assert summed.row_data.columns.tolist() == ["who", "kind"]
    assert summed.labels.tolist() == list("bbbttt")
    assert counts.sum_rows("who").labels is None
    assert counts.sum_rows(list(KINDS)).row_names.tolist() == ["b", "t"]
    for gap in None, "NA":
        with pytest.raises(ValueError, match="Row 11 has no group"):
            counts.sum_rows([*KINDS[1:], gap])
