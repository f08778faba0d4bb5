"""What a saved model or a checkpoint gives away about the rows of training."""

from functools import cache
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import jaxcount as jc

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")

# No setting is 53 or 54, so an axis of such a length has a value for each row.
NUM_ROWS = 53
KINDS = np.arange(NUM_ROWS) % 2
VALUES = np.random.default_rng(0).poisson(np.where(np.arange(12) % 2 == KINDS[:, None], 14, 2))
NAMES = pd.Index([f"patient{number}" for number in range(NUM_ROWS)], name="sample")
GENES = [f"gene{number}" for number in range(12)]
ABOUT = pd.DataFrame({"diagnosis": "melanoma", "age": 61.375, "kind": KINDS}, NAMES)
TABLE = jc.Counts(
    VALUES,
    row_names=NAMES,
    column_names=GENES,
    labels=KINDS,
    row_data=ABOUT,
    column_data=pd.DataFrame({"patient0_share": VALUES[0] / VALUES[0].sum()}, GENES),
)
FRAME = pd.DataFrame(VALUES, NAMES, GENES)
CHAINS = {"num_sweeps": 40, "num_chains": 2, "random_state": 0}
FITS = {
    "classifier": lambda **x: jc.NaiveBayes(random_state=0).fit(TABLE, **x),
    "published": lambda: jc.NaiveBayes(refine=False, random_state=0).fit(TABLE),
    "pipeline": lambda: make_pipeline(jc.FeatureFilter(), jc.NaiveBayes()).fit(TABLE, KINDS),
    "topics": lambda **x: jc.TopicModel(**CHAINS).fit(TABLE, heldout=TABLE, **x),
    "clusters": lambda **x: jc.Clustering(**CHAINS).fit(TABLE, **x),
    "regimes": lambda **x: jc.HiddenMarkovModel(thinning=5, **CHAINS).fit(FRAME, **x),
    "posterior": lambda **x: jc.fit(TABLE, num_chains=1, num_warmup=20, num_samples=8, **x),
}


@cache
def fitted(kind):
    return FITS[kind]()


def has_run(array, run):
    if array.size < len(run):
        return False
    return (np.lib.stride_tricks.sliding_window_view(array, len(run)) == run).all(1).any()


def disclosed(path):
    """The kinds of thing about the training rows that a search of the file finds."""
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = b"".join(members.values())
    arrays = [np.load(BytesIO(x)) for name, x in members.items() if name.endswith(".npy")]
    numbers = [x.ravel(order) for x in arrays if x.dtype.kind in "iuf" for order in "CF"]

    def has_text(text):
        return text.encode() in content or text.encode("utf-32-le") in content

    lengths = {NUM_ROWS, NUM_ROWS + 1, np.count_nonzero(VALUES), VALUES.sum()}
    runs = [*VALUES, *(row[row > 0] for row in VALUES)]
    found = {
        "names": has_text("patient"),
        "metadata": any(map(has_text, ["diagnosis", "melanoma", "61.375"]))
        or any(61.375 in x for x in numbers),
        "values by row": any(lengths & set(x.shape) for x in arrays),
        "counts": any(has_run(x, run) for x in numbers for run in runs),
    }
    return {kind for kind, is_there in found.items() if is_there}


@pytest.mark.parametrize("kind", [kind for kind in FITS if kind != "posterior"])
def test_an_estimator_is_saved_without_its_training_rows(tmp_path, kind):
    jc.save(fitted(kind), tmp_path / "model")
    assert not disclosed(tmp_path / "model")
    jc.save(fitted(kind), tmp_path / "whole", keep_training_data=True)
    kept = {"values by row"} if kind == "regimes" else {"values by row", "counts"}
    assert disclosed(tmp_path / "whole") >= kept


def test_a_posterior_keeps_its_counts_and_nothing_about_their_rows(tmp_path):
    jc.save(fitted("posterior"), tmp_path / "model")
    assert disclosed(tmp_path / "model") == {"values by row", "counts"}
    assert jc.load(tmp_path / "model").counts.labels is None
    jc.save(fitted("posterior"), tmp_path / "whole", keep_training_data=True)
    assert disclosed(tmp_path / "whole") == {"values by row", "counts", "names", "metadata"}


@pytest.mark.parametrize("kind", ["classifier", "topics", "clusters", "regimes", "posterior"])
def test_a_checkpoint_has_no_counts_names_or_metadata(tmp_path, kind):
    FITS[kind](checkpoint=tmp_path / "run")
    assert disclosed(tmp_path / "run") <= {"values by row"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("classify --metadata about.csv --label-column kind --folds 2", set()),
        ("topics --metadata about.csv --num-sweeps 40", set()),
        ("cluster --metadata about.csv --num-sweeps 40", set()),
        ("fit --metadata about.csv --method map", {"values by row", "counts"}),
    ],
)
def test_the_commands_save_alike(run, command, expected):
    FRAME.to_csv("counts.csv")
    ABOUT.to_csv("about.csv")
    for options in "--save model", "--save whole --keep-training-data":
        result = run(f"{command} counts.csv {options}")
        assert result.exit_code == 0, result.stderr
    assert disclosed("model") == expected
    assert disclosed("whole") > expected


@pytest.mark.parametrize("refine", [True, False])
def test_a_saved_classifier_does_not_grow_with_its_training_rows(tmp_path, refine):
    sizes = []
    for num_rows in 1_000, 16_000:  # Both need two bytes for a total.
        rows = np.random.default_rng(0).poisson(1.0, (num_rows, 20))
        model = jc.NaiveBayes(refine=refine, num_warmup=5, random_state=0)
        jc.save(model.fit(rows, np.arange(num_rows) % 2), tmp_path / "model")
        with ZipFile(tmp_path / "model") as archive:
            sizes.append(sum(member.file_size for member in archive.infolist()))
    assert sizes[1] < 1.01 * sizes[0]
