"""Selecting, summing, filtering and naming features, and the objects that users hold."""

import anndata
import biom
import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from support.named_tables import (
    DESCRIPTIONS,
    FRAME,
    IDS,
    KINDS,
    LABELS,
    LINEAGES,
    ROWS,
    TAXA,
    TEXTS,
    VALUES,
    cells,
)

import jaxcount as jc

MODELS = {
    "label": lambda **x: jc.NaiveBayes(random_state=0, **x),
    "cluster": lambda **x: jc.Clustering(random_state=0, **x),
    "topic": lambda **x: jc.TopicModel(num_sweeps=100, random_state=0, **x),
}


def axes():
    return matplotlib.figure.Figure().add_subplot()


@pytest.mark.parametrize(
    "make",
    [
        lambda: jc.Counts(cells(), layer="counts", labels="kind"),
        lambda: jc.Counts(
            biom.Table(VALUES.T, IDS, ROWS, None, [{"kind": x} for x in KINDS]), labels="kind"
        ),
        lambda: jc.Counts(FRAME.assign(kind=KINDS), labels="kind"),
        lambda: jc.Counts(pa.Table.from_pandas(FRAME), labels=KINDS),
        lambda: jc.Counts(pl.from_pandas(FRAME.reset_index()), labels=KINDS),
        lambda: jc.Counts(
            pl.from_pandas(FRAME.assign(at=ROWS, y=KINDS)), row_names="at", labels="y"
        ),
    ],
)
def test_objects_bring_their_names(make):
    counts = make()
    assert counts.matrix.toarray().tolist() == VALUES.tolist()
    assert [x.tolist() for x in (counts.row_names, counts.column_names, counts.labels)] == [
        ROWS,
        IDS,
        KINDS,
    ]


def test_an_arrow_index_of_numbers_is_not_counted():
    assert jc.Counts(pa.Table.from_pandas(FRAME.set_axis(np.arange(10) ** 2))).shape == (10, 5)


def test_counts_are_read_from_the_chosen_layer(tmp_path):
    with pytest.raises(ValueError, match=r"fractional.*Set layer to try one of \['counts'\]"):
        jc.Counts(cells())
    with pytest.raises(ValueError, match="no layer 'umi'"):
        jc.Counts(cells(), layer="umi")
    jc.save(jc.fit(cells(), "nbp", layer="counts", method="map"), tmp_path / "saved")
    posterior = jc.load(tmp_path / "saved")
    np.testing.assert_array_equal(
        posterior.log_predictive(cells()), posterior.log_predictive(FRAME)
    )


@pytest.mark.parametrize("key", [["o3", "o1"], [3, -4], slice(3, 0, -2), pd.Index(["o3", "o1"])])
def test_columns_keep_their_names_and_data(key):
    part = TAXA[["s7", "s0"], key]
    assert (part.matrix.toarray().tolist(), part.labels.tolist()) == (
        [[4, 0], [0, 6]],
        ["skin", "gut"],
    )
    assert part.column_data.taxonomy.to_dict() == {"o3": LINEAGES[3], "o1": LINEAGES[1]}


def test_columns_by_mask_and_among_hashed_features():
    assert TAXA[:, TAXA.column_data.taxonomy.str.contains("Blautia")].shape == (10, 2)
    with pytest.raises(KeyError, match="no column named 'o9'"):
        TAXA[:, ["o1", "o9"]]
    wide = sparse.csr_array(([1, 2, 3], ([0, 1, 1], [5, 5, 10**11])), (2, 10**12))
    counts = jc.Counts(wide, column_names=pd.RangeIndex(10**12))
    assert counts[:, [10**11, 7]].matrix.toarray().tolist() == [[0, 0], [3, 0]]
    assert [
        jc.FeatureFilter(**x).fit_transform(counts).matrix.sum(1).tolist()
        for x in ({"min_df": 2}, {"max_df": 1})
    ] == [[1, 2], [0, 3]]


def test_columns_add_up_by_group():
    genera = TAXA.sum_columns("genus")
    assert genera.column_names.tolist() == ["Blautia", "unassigned", "Dorea"]
    assert genera.matrix[[0, 9]].toarray().tolist() == [[15, 0, 1], [0, 12, 1]]
    assert genera.labels.tolist() == KINDS
    about = pd.DataFrame({"Genus": list("aabbb"), "Family": list("xxyyy"), "length": range(5)}, IDS)
    summed = jc.Counts(FRAME, column_data=about).sum_columns("Genus")
    assert summed.column_data.to_dict("list") == {"Genus": ["a", "b"], "Family": ["x", "y"]}
    assert TAXA.sum_columns({"o4": "rare"}).matrix.sum(0).tolist() == [138, 10]
    with pytest.raises(ValueError, match=r"by is 'tribe'.*'taxonomy'"):
        TAXA.sum_columns("tribe")


@pytest.mark.parametrize(
    "limits", [{"min_df": 4}, {"min_df": 0.3}, {"max_df": 3}, {"max_df": 0.25}]
)
def test_the_filter_keeps_what_a_vectorizer_keeps(limits):
    vectorizer = CountVectorizer(**limits)
    expected = vectorizer.fit_transform(TEXTS).toarray().tolist()
    named = make_pipeline(jc.TextCounter(), jc.FeatureFilter(**limits)).fit_transform(TEXTS)
    plain = make_pipeline(CountVectorizer(), jc.FeatureFilter(**limits))
    assert (
        plain.fit_transform(TEXTS).toarray().tolist() == named.matrix.toarray().tolist() == expected
    )
    names = vectorizer.get_feature_names_out().tolist()
    assert plain.get_feature_names_out().tolist() == named.column_names.tolist() == names


def test_the_filter_passes_scikit_learns_checks():
    results = check_estimator(jc.FeatureFilter(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_new_features_pass_unless_there_is_a_minimum():
    train, new = map(jc.TextCounter(lowercase=False).transform, (TEXTS, ["The late goal, referee"]))

    def passing(**settings):
        return jc.FeatureFilter(**settings).fit(train).transform(new).column_names.tolist()

    assert passing(max_df=3, stop_words="english") == ["late", "referee"]
    assert passing(min_df=1) == ["goal", "late"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_df": 2.5}, "share from 0.0 to 1.0"),
        ({"min_df": 11}, "No feature is left"),
        ({"stop_words": "french"}, "one of 'english'"),
    ],
)
def test_a_filter_refuses_bad_limits(settings, message):
    with pytest.raises(ValueError, match=message):
        jc.FeatureFilter(**settings).fit(FRAME)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_texts_beside_other_columns(kind, tmp_path):
    counter = jc.ColumnCounter("body", categories=["desk"], counts="goal")
    train = kind({"body": TEXTS, "desk": [1, 1, 2, 2] * 3, "goal": [1, 0, 0, 0] * 3})
    new = kind({"body": ["goal referee", None], "desk": [None, 2], "goal": [2, 0]})
    counts = counter.transform(new)
    assert counts.column_names.tolist() == ["body:goal", "body:referee", "desk=2", "goal"]
    assert counts.matrix.toarray().tolist() == [[1, 1, 0, 2], [0, 0, 1, 0]]
    model = make_pipeline(counter, jc.FeatureFilter(max_df=0.9), MODELS["label"]()).fit(
        train, LABELS
    )
    jc.save(model, tmp_path / "saved")
    np.testing.assert_array_equal(
        jc.load(tmp_path / "saved").predict_proba(new), model.predict_proba(new)
    )
    assert model.predict(new).tolist() == ["sport", "news"]


@pytest.mark.parametrize("kind", MODELS)
def test_results_go_into_an_anndata(kind, tmp_path):
    model = MODELS[kind](layer="counts").fit(cells(), "kind")
    adata = cells()[:, ::-1].copy()
    jc.annotate(adata, model)
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad")
    key = f"jaxcount_{kind}"
    codes = adata.obs[key].cat.codes.to_numpy()
    assert codes.tolist() == adata.obsm[key].argmax(1).tolist() == [0] * 6 + [1] * 4
    assert adata.var_names[adata.varm[key][:, :2].argmax(0)].tolist() == ["o0", "o2"]
    np.testing.assert_allclose(adata.varm[key].sum(0), 1)
    assert adata.obs[f"{key}_confidence"].between(0.5, 1).all()


def test_a_pipeline_annotates_and_dropped_features_get_zeros():
    model = make_pipeline(jc.FeatureFilter(max_df=0.9, layer="counts"), MODELS["cluster"]())
    adata = cells()
    jc.annotate(adata, model.fit(adata), key="found")
    assert adata.obs.found.tolist() == list(map(str, model[-1].labels_))
    assert adata.varm["found"][:, 0].tolist() == pytest.approx([0.6, 0.4, 0, 0, 0])


def test_results_show_taxa_and_symbols(tmp_path):
    jc.save(MODELS["topic"]().fit(TAXA), tmp_path / "saved")
    topics = jc.load(tmp_path / "saved")
    clusters = MODELS["cluster"]().fit(TAXA)
    assert topics.descriptions_.tolist() == DESCRIPTIONS
    assert topics.word_table(1).iloc[0][["word", "description"]].tolist() == ["o0", DESCRIPTIONS[0]]
    assert clusters.top_features(1, names=clusters.descriptions_)[0].tolist() == DESCRIPTIONS[:3:2]
    for plot, model in (jc.plots.topic_words, topics), (jc.plots.cluster_features, clusters):
        assert (
            plot(model, top=1, ax=axes()).get_yticklabels()[0].get_text() == "Blautia producta  (0)"
        )
    genes = jc.Counts(FRAME, column_data=pd.DataFrame({"gene_symbols": ["CD4", None, *"ABC"]}, IDS))
    lines = MODELS["label"]().fit(genes, KINDS).explain(FRAME[:1])
    assert dict(zip(lines.feature, lines.description, strict=True)) == {
        "o0": "CD4",
        "o1": "o1",
        "o4": "C",
        "(baseline)": "(baseline)",
    }


def test_a_vectorizer_gives_its_words():
    vectorizer = CountVectorizer()
    matrix = vectorizer.fit_transform(TEXTS)
    named = jc.TextCounter().transform(TEXTS)
    plain, model = (MODELS["topic"]().fit(x) for x in (matrix, named))
    pd.testing.assert_frame_equal(plain.top_words(names=vectorizer), model.top_words())
    plain, model = (MODELS["label"]().fit(x, LABELS) for x in (matrix, named))
    words = vectorizer.get_feature_names_out()
    pd.testing.assert_frame_equal(plain.explain(matrix, names=words), model.explain(named))
    with pytest.raises(ValueError, match="one entry for each of the 9 columns"):
        plain.explain(matrix, names=words[1:])


def test_pictures_are_coloured_by_metadata():
    sites = pd.Series(["$a$", None, "_b", "_b", "_b"] * 2, name="site")
    clusters, topics = (MODELS[kind]().fit(TAXA) for kind in ("cluster", "topic"))
    ax = jc.plots.cluster_features(clusters, color_by=sites, ax=axes())
    assert [bar.get_width() for bar in ax.patches] == [2, 0, 3, 3, 1, 1]
    with_sites = jc.Counts(FRAME, row_data=sites.set_axis(ROWS).to_frame())
    others = [
        plot(topics, color_by=sites, ax=axes())
        for plot in (jc.plots.topic_words, jc.plots.document_topics)
    ]
    assert sum(bar.get_width() for bar in others[0].patches) == pytest.approx(100)
    for one in ax, *others, jc.plots.matrix(with_sites, color_by="site", ax=axes()):
        assert [text.get_text() for text in one.get_legend().get_texts()] == ["$a$", "_b", "(none)"]
    with pytest.raises(ValueError, match="a value for each of the 10 rows"):
        jc.plots.topic_words(topics, color_by="site", ax=axes())


def test_stop_words_of_a_text_column():
    counts = jc.ColumnCounter("body").transform(pd.DataFrame({"body": ["the oak"]}))
    assert jc.FeatureFilter(stop_words="english").fit_transform(counts).column_names.tolist() == [
        "body:oak"
    ]


def test_long_names_leave_room_for_the_bars():
    names = [f"Faecalibacterium prausnitzii number {i}" for i in range(5)]
    figure = matplotlib.figure.Figure(layout="constrained")
    ax = jc.plots.cluster_features(
        MODELS["cluster"]().fit(TAXA), names=names, color_by=KINDS, ax=figure.add_subplot()
    )
    figure.draw_without_rendering()
    assert ax.get_position().width > 0.3
