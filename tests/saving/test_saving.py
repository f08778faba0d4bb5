import copy
import json
import os
from functools import cache
from zipfile import ZipFile

import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from support.saved_models import (
    COUNTS,
    FIRST_FORMAT,
    FITS,
    FOLDER,
    LABELS,
    LEAN,
    NEW,
    QUERY,
    TABLE,
    answers,
    predictions,
)

import jaxcount as jc
from jaxcount.storage.archive import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.ConvergenceWarning")


@cache
def fitted(kind):
    return FITS[kind]()


@pytest.fixture
def again(tmp_path):
    def save_and_load(model, keep=True):
        jc.save(model, tmp_path / "model", keep_training_data=keep)
        return jc.load(tmp_path / "model")

    return save_and_load


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_answers_exactly_as_before(again, kind):
    model = fitted(kind)
    loaded = again(model)
    assert (repr(loaded), set(vars(loaded))) == (repr(model), set(vars(model)) - {"_row_names"})
    np.testing.assert_array_equal(answers(kind, loaded), answers(kind, model))


@pytest.mark.parametrize("kind", FITS)
def test_without_its_training_data_a_model_predicts_exactly_as_before(again, kind):
    expected = predictions(kind, fitted(kind))
    loaded = again(fitted(kind), keep=False)
    for model in loaded, again(loaded, keep=False), again(loaded, keep=True):
        np.testing.assert_array_equal(predictions(kind, model), expected)


@pytest.mark.parametrize(
    ("kind", "ask"),
    [
        ("classifier", lambda x: x.partial_fit(NEW, ["sport", "other", "other"])),
        ("topics", lambda x: x.document_topics_),
        ("topics", lambda x: x.coherence()),
        ("topics", lambda x: x.to_pyldavis()),
        ("clusters", lambda x: x.labels_),
        ("clusters", lambda x: x.cut(x.cut(None).n_clusters_ + 1)),
        ("regimes", lambda x: x.states_),
    ],
)
def test_what_needs_the_training_data_says_so(again, kind, ask):
    loaded = again(fitted(kind), keep=False)
    with pytest.raises(ValueError, match=r"needs the training data.*keep_training_data=True"):
        ask(loaded)
    np.testing.assert_array_equal(predictions(kind, loaded), predictions(kind, fitted(kind)))


@pytest.mark.parametrize(
    ("kind", "learn"),
    [
        ("classifier", lambda x: x.partial_fit(NEW, ["sport", "other", "other"])),
        ("topics", lambda x: x.set_params(warm_start=True).fit(COUNTS)),
    ],
)
def test_a_loaded_model_goes_on_learning(again, kind, learn):
    pair = [answers(kind, learn(copied(fitted(kind)))) for copied in (copy.deepcopy, again)]
    np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    ("version", "kind"),
    [(n, kind) for kind in FITS for n in range(FIRST_FORMAT[kind], FORMAT_VERSION + 1)],
)
def test_files_of_every_format_open(version, kind):
    folder = FOLDER / f"format-{version}"
    expected = json.loads((folder / "answers.json").read_text())[kind]
    found = answers(kind, jc.load(folder / f"{kind}.jaxcount"))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)  # some parts are float32


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", LEAN)
def test_files_without_training_data_open_and_predict_as_before(version, kind):
    folder = FOLDER / f"format-{version}"
    expected = json.loads((folder / "answers.json").read_text())[f"{kind}-lean"]
    found = predictions(kind, jc.load(folder / f"{kind}-lean.jaxcount"))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_formats_open_with_their_training_data(version):
    def load(kind):
        return jc.load(FOLDER / f"format-{version}" / f"{kind}.jaxcount")

    classifier = load("classifier_gnbp_shared_refined").partial_fit(TABLE[:2])
    assert classifier.class_count_.tolist() == [6, 6, 5]
    assert classifier.score(TABLE) == 1
    topics = load("topics_gnbp_collapsed")
    np.testing.assert_array_equal(topics.coherence(), topics.coherence(TABLE))
    assert len(topics.document_topics_) == len(load("clusters_raw").labels_) == len(TABLE)
    assert load("posterior_mode").counts.labels.tolist() == TABLE.labels.tolist()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "kind", ["classifier_gnbp_shared_refined", "classifier_nbp_finite_raw", "topics_bnbp_blocked"]
)
def test_saving_an_earlier_file_again_removes_its_training_data(again, version, kind):
    old = jc.load(FOLDER / f"format-{version}" / f"{kind}.jaxcount")
    new = again(old, keep=False)
    np.testing.assert_array_equal(predictions(kind, new), predictions(kind, old))
    with pytest.raises(ValueError, match="needs the training data"):
        new.coherence() if kind.startswith("topics") else new.partial_fit(QUERY)


NAMES = st.sampled_from(
    [
        st.text(),
        st.integers(-(2**63), 2**63 - 1),
        st.text() | st.integers(),
        st.tuples(st.text("ab"), st.booleans()),
        st.dates(),
    ]
)
COLUMNS = {
    "float32": st.floats(width=32),
    "Int64": st.none() | st.integers(-9, 9),
    "category": st.sampled_from(["a", "NA", None]),
    "string": st.none() | st.text(),
    "object": st.none() | st.text() | st.binary() | st.booleans(),
    "datetime64[ns]": st.sampled_from(["2024-02-29", None]),
    "datetime64[ns, Europe/Paris]": st.sampled_from(["2024-02-29 12:00", None]),
}


@given(st.data(), st.integers(0, 4), st.integers(0, 4))
def test_names_and_metadata_come_back(again, data, height, width):
    def draw(values, size, **options):
        return data.draw(st.lists(values, min_size=size, max_size=size, **options))

    rows, columns = (pd.Index(draw(data.draw(NAMES), n, unique=True)) for n in (height, width))
    about = pd.DataFrame({k: pd.Series(draw(x, height), dtype=k) for k, x in COLUMNS.items()})
    counts = jc.Counts(
        np.reshape(draw(st.integers(0, 2**48), height * width), (height, width)),
        row_names=rows,
        column_names=columns,
        labels=draw(data.draw(st.sampled_from([st.text(), st.integers(0, 9), st.none()])), height),
        row_data=about.set_axis(rows),
    )
    loaded = again(counts)
    assert loaded.matrix.toarray().tolist() == counts.matrix.toarray().tolist()
    np.testing.assert_array_equal(loaded.labels, counts.labels, strict=True)
    pd.testing.assert_index_equal(loaded.column_names, counts.column_names)
    pd.testing.assert_frame_equal(loaded.row_data, counts.row_data)


@given(st.data(), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(tmp_path, data, change, cut):
    original = FOLDER / f"format-{FORMAT_VERSION}" / "counts.jaxcount"
    content = bytearray(original.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= change
    (tmp_path / "model").write_bytes(content[:place] if cut else content)
    try:
        loaded = jc.load(tmp_path / "model")
        outcome = loaded.matrix.toarray().tolist(), loaded.column_names.tolist()
    except ValueError as error:
        outcome = "model: It is damaged" in str(error)
    assert outcome in (True, (COUNTS.matrix.toarray().tolist(), COUNTS.column_names.tolist()))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format": FORMAT_VERSION + 1, "version": "9.0"}, "from jaxcount 9.0.* Upgrade"),
        ({"content": "checkpoint"}, "holds a checkpoint, and not a model"),
        ({"value": {"os.system": {"command": "true"}}}, "damaged"),
        ({"value": {"array": 0}}, "allow_pickle"),
    ],
)
def test_files_that_are_not_ours_to_read(tmp_path, manifest, message):
    with ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("jaxcount.json", json.dumps({"format": 1, "content": "model"} | manifest))
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([{}]))
    with pytest.raises(ValueError, match=message):
        jc.load(tmp_path / "model")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    jc.save(COUNTS, tmp_path / "model")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match=r"No space left.*model"):
        jc.save(NEW, tmp_path / "model")
    assert (os.listdir(tmp_path), jc.load(tmp_path / "model").shape) == (["model"], COUNTS.shape)


@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_settings_come_back(again, source):
    prior = pd.Series({"news": 0.3, "sport": 0.7})
    model = jc.NaiveBayes(
        class_prior=prior, hyperpriors=jc.Hyperpriors(mass=(2, 1)), random_state=source(0)
    )
    loaded = again(model.fit(COUNTS, LABELS))
    assert (loaded.class_prior.to_dict(), loaded.hyperpriors) == (
        prior.to_dict(),
        model.hyperpriors,
    )
    assert loaded.random_state.random() == model.random_state.random()


def test_code_is_never_saved(again):
    with pytest.raises(NotFittedError):
        again(jc.NaiveBayes())
    with pytest.raises(ValueError, match="tokenizer of the TextCounter is a function"):
        again(jc.TextCounter(tokenizer=str.split))
    model = copy.copy(fitted("classifier")).set_params(optimizer=optax.adam(0.1))
    with pytest.warns(UserWarning, match="optimizer is code"):
        assert again(model).optimizer is None
