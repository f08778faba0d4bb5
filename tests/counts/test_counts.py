import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxcount as jc
from jaxcount.counts.validation import NotCountsError, with_advice

FRAME = pd.DataFrame([[2, 0], [1, 3], [0, 0]], ["p1", "p2", "p3"], ["oak", "elm"])


@pytest.mark.parametrize(
    "matrix",
    [
        FRAME.astype(float),
        FRAME.astype("Int64"),
        FRAME.astype(object),
        FRAME.astype(pd.SparseDtype(int, 0)),
        FRAME.to_numpy(np.float16),
        FRAME.to_numpy(np.uint8),
        sparse.lil_matrix(FRAME),
        sparse.coo_array(([1, 1, 1, 3, 0], ([0, 0, 1, 1, 2], [0, 0, 0, 1, 1]))),
    ],
)
def test_any_storage_gives_the_same_matrix(matrix):
    stored = jc.Counts(matrix).matrix
    assert (stored.dtype, stored.nnz, stored.format) == (np.int64, 3, "csr")
    np.testing.assert_array_equal(stored.toarray(), FRAME)


def test_repeated_entries_do_not_wrap():
    matrix = sparse.coo_array((np.array([200, 200], np.uint8), ([0, 0], [0, 0])))
    assert jc.Counts(matrix).matrix[0, 0] == 400


@pytest.mark.parametrize(
    "key", [slice(1, None), [1, 2], np.array([False, True, True]), ([1, -1], Ellipsis)]
)
def test_rows_keep_their_names_labels_and_data(key):
    about = pd.DataFrame({"soil": ["sand", "clay", "loam", "peat"]}, ["p3", "p1", "p2", "p9"])
    part = jc.Counts(FRAME, labels=["a", "b", "c"], row_data=about)[key]
    assert (len(part), part.shape) == (2, (2, 2))
    assert part.row_names.tolist() == ["p2", "p3"]
    assert part.column_names.tolist() == ["oak", "elm"]
    assert part.labels.tolist() == ["b", "c"]
    assert part.row_data["soil"].tolist() == ["loam", "sand"]
    np.testing.assert_array_equal(part.matrix.toarray(), FRAME[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: np.asarray(jc.Counts(FRAME)), r"Use \.matrix"),
        (lambda: jc.Counts(FRAME)[:, 2], "positions below 2"),
        (lambda: jc.Counts(FRAME - 1), "Negative.* at row 'p1', column 'elm'"),
        (lambda: jc.Counts(FRAME / 2), "fractional.* at row 'p2', column 'oak'"),
        (lambda: jc.Counts(FRAME.astype("Int64").mask(FRAME == 3)), "NaN.*'p2', column 'elm'"),
        (lambda: jc.Counts([[1, np.inf]]), "infinite.* at row 0, column 1"),
        (lambda: jc.Counts([[2**53]]), r"2\*\*53"),
        (lambda: jc.Counts([[2**52] * 2]), "add up to"),
        (lambda: jc.Counts(FRAME.assign(site=list("xyz"))), "column 'site'"),
        (lambda: jc.Counts(FRAME, column_names=["a", "a"]), "'a' appears more than once"),
        (lambda: jc.Counts(FRAME, column_names=["a"]), "1 entries for 2 columns"),
        (lambda: jc.Counts(FRAME, labels=[1]), "labels has 1 entries for 3 rows"),
        (lambda: jc.Counts(FRAME, row_data=FRAME[:2]), "no entry for the row 'p3'"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (np.nan, "missing"),
        (np.inf, "infinite"),
        (-1, "negative"),
        (2.0**53, "too large"),
        (0.5, "fractional"),
    ],
)
def test_the_error_for_a_bad_value_keeps_its_fields_through_advice_and_pickle(value, kind):
    with pytest.raises(NotCountsError, match="Negative values in data") as caught:
        jc.Counts([[1, value, -2]], column_names=["oak", "elm", "ash"])
    error = pickle.loads(pickle.dumps(with_advice(caught.value, "Try again.")))
    assert (error.kind, error.location) == (kind, "row 0, column 'elm'")
    assert error.problem == caught.value.problem
    assert str(error) == f"{caught.value} Try again."
