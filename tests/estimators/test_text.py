import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import jaxcount as jc

TEXTS = [
    text
    for word in ("first", "second", "final", "big", "late", "close")
    for text in (f"A goal in the {word} match", f"The {word} vote in parliament")
]
LABELS = ["sport", "news"] * 6


def pipeline(**options):
    return make_pipeline(jc.TextCounter(**options), jc.NaiveBayes(random_state=0))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngram_range": (1, 2), "stop_words": "english"},
        {"analyzer": "char_wb", "ngram_range": (2, 3), "lowercase": False},
        {"token_pattern": r"\S+", "strip_accents": "unicode"},
        {"analyzer": str.split},
    ],
    ids=str,
)
def test_counts_equal_scikit_learns(options):
    texts = [*TEXTS, "", "Café naïve: l'été, x_1 42 a", "Привет, МИР! γειά σου", "مرحبا بالعالم"]
    theirs = CountVectorizer(**options)
    ours = jc.TextCounter(**options).fit_transform(texts)
    assert (theirs.fit_transform(texts) != ours.matrix).nnz == 0
    assert theirs.get_feature_names_out().tolist() == ours.column_names.tolist()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("我爱JAX和猫。狗", ["我爱", "jax", "和猫", "狗"]),
        ("hy\u00adphen", ["hyphen"]),
        ("กินข้าว", ["กิน", "นข้", "ข้า", "าว"]),
        (unicodedata.normalize("NFD", "Café 한국어"), ["café", "한국어"]),
    ],
)
def test_the_tokens_of_scripts_other_than_latin(text, tokens):
    assert jc.TextCounter().transform([text]).column_names.tolist() == sorted(tokens)


def test_a_users_tokenizer_and_a_pandas_column():
    frame = pd.DataFrame({"text": ["A+b c", "c"]}, index=["x", "y"])
    for given in (frame, frame["text"]):
        counts = jc.TextCounter(tokenizer=str.split).transform(given)
        assert (list(counts.row_names), list(counts.column_names)) == (["x", "y"], ["a+b", "c"])


def test_a_pipeline_scores_words_that_training_never_saw():
    varied = [f"report on {' '.join(f'w{row}x{i}' for i in range(6))}" for row in range(8)]
    model = pipeline().fit(varied + ["report on the same old thing"] * 8, [0] * 8 + [1] * 8)
    plain, fresh = model.predict_proba(["report on", "report on utterly unheard words"])[:, 0]
    assert fresh > max(plain, 0.5)


def test_model_selection_cloning_and_pickling():
    assert cross_val_score(pipeline(), TEXTS, LABELS, cv=3).tolist() == [1, 1, 1]
    grid = {"textcounter__ngram_range": [(1, 1), (1, 2)], "naivebayes__refine": [False, True]}
    search = GridSearchCV(pipeline(), grid, cv=2, scoring="neg_log_loss", error_score="raise")
    best = search.fit(TEXTS, LABELS).best_estimator_
    for copy in (pickle.loads(pickle.dumps(best)), clone(best).fit(TEXTS, LABELS)):
        np.testing.assert_array_equal(copy.predict_proba(TEXTS), best.predict_proba(TEXTS))


def test_a_text_is_scored_alike_alone_and_in_a_batch():
    model = pipeline().fit(TEXTS, LABELS)
    texts = ["a brand new goal goal goal", *TEXTS]
    np.testing.assert_allclose(model.predict_proba(texts[:1])[0], model.predict_proba(texts)[0])


def test_text_with_no_tokens():
    model = pipeline().fit(TEXTS[:5], LABELS[:5])
    np.testing.assert_allclose(model.predict_proba(["", "?!"]), [[0.4, 0.6]] * 2)
    with pytest.raises(ValueError, match="none of them has a token"):
        pipeline().fit(["", "?"], ["a", "b"])


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        ({}, "one text", r"Pass \[text\]"),
        ({}, ["fine", None], "Row 1 is None"),
        ({}, [b"bytes"], "Decode it first"),
        ({}, {"a", "b"}, "in order"),
        ({}, np.array([["a", "b"]]), "one column"),
        ({"analyzer": "words"}, TEXTS, "analyzer must be one of"),
        ({"ngram_range": (2, 1)}, TEXTS, "end of ngram_range must be at least 2"),
        ({"tokenizer": str.split, "analyzer": "char"}, TEXTS, "only one of"),
    ],
)
def test_errors_name_the_cause(options, texts, message):
    with pytest.raises(ValueError, match=message):
        jc.TextCounter(**options).transform(texts)
