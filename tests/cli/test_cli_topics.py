import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.io import mmwrite

import jaxcount as jc
from jaxcount.storage.archive import read_archive, write_archive

COUNTS = [[9, 6, 0, 0], [0, 0, 8, 4]] * 10
WORDS = ["=goal()", "[b]\x1b", "$vote$", "NA"]
COMMAND = "topics a.mtx --vocabulary-file words.txt --num-sweeps 200 --top 2"


@pytest.fixture
def run(run):
    mmwrite("a.mtx", sparse.coo_array(COUNTS))
    Path("words.txt").write_text("\r\n".join(WORDS) + "\r\n\r\n", "utf-8-sig")
    return run


def test_the_report_is_that_of_the_estimator(run):
    report = json.loads(run(f"{COMMAND} --heldout a.mtx --json").stdout)
    model = jc.TopicModel(num_sweeps=200, random_state=0).fit(COUNTS, heldout=COUNTS)
    assert report["heldout_perplexity"] == model.heldout_perplexity_
    assert report["num_topics"] == len(report["topics"]) == model.n_topics_
    assert [topic["words"] for topic in report["topics"][:2]] == [WORDS[:2], WORDS[2:]]


def test_words_stay_text_in_all_that_it_writes(run):
    result = run(f"{COMMAND} --output out --pictures out --show 1")
    assert r"=goal(), [b]\x1b" in result.stdout
    assert "more hold" in result.stdout
    words = pd.read_csv("out/words.csv", keep_default_na=False)
    assert words.word[:2].tolist() == ["'=goal()", WORDS[1]]
    documents = pd.read_csv("out/documents.csv", index_col="row")
    assert documents.index.tolist() == list(range(1, 21))
    assert documents.sum(axis=1).tolist() == pytest.approx([1] * 20)
    assert len(list(Path("out").glob("*.png"))) == 3
    assert "already exists" in run(f"{COMMAND} --output out").stderr


def test_stop_words_are_left_out_of_texts(run):
    Path("a.csv").write_text("text\n" + "The goal of the match\nThe vote of the senate\n" * 10)
    Path("stop.txt").write_text("The, an\ngoal\n")
    for option, rest in ("english", "goal match senate vote"), ("stop.txt", "match of senate vote"):
        result = run(f"topics a.csv --stop-words {option} --num-sweeps 2 --json")
        words = {word for topic in json.loads(result.stdout)["topics"] for word in topic["words"]}
        assert sorted(words) == rest.split()


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        ("a\nb\nc", "", "names 3 columns, but the matrix has 4"),
        ("a\nb\n\nc", "", "empty line after 'b'"),
        ("a\nb\nc\nd", "--smoothing some", "a number or auto or infer"),
        ("a\nb\nc\nd", "--max-tokens 9 --sampler collapsed", "270 tokens"),
        ("a\nb\nc\nd", "--batch-size 9 --heldout a.mtx", "--heldout needs the whole file"),
    ],
)
def test_errors_name_their_cause(run, words, options, message):
    Path("words.txt").write_text(words)
    result = run(f"{COMMAND} {options}")
    assert result.exit_code == 1
    assert message in result.stderr


THEMES = [[f"{stem}{letter}" for letter in "abcdefghijkl"] for stem in ("gol", "ley", "mar")]
FUNCTION_WORDS = ["de", "la", "que", "el", "los", "the"]
CODES = [f"{x}{y}q" for x in "mxz" for y in "0123456789"]


def write_texts(themes=(0, 1, 2) * 100):
    """Prose in a language with no list of stop words, and eight attachments that outweigh it."""
    rng = np.random.default_rng(0)
    texts = [
        " ".join([*rng.choice(THEMES[theme], 15), *rng.choice(FUNCTION_WORDS, 15), f"n{row}x 1999"])
        for row, theme in enumerate(themes)
    ]
    for row in range(8):
        texts.insert(30 * row, " ".join(rng.choice(CODES, 2000)))
    pd.DataFrame({"text": texts}).to_csv("a.csv", index=False)


def word_sets(result):
    return sorted(sorted(topic["words"]) for topic in json.loads(result.stdout)["topics"])


def test_raw_texts_need_no_flags(run):
    write_texts()
    result = run("topics a.csv --top 12 --json --output out --save model")
    assert word_sets(result) == THEMES
    assert "English stop words; words in fewer than 2 texts; numbers; 5 words" in result.stderr
    assert "not prose: 8 of the texts" in result.stderr
    assert pd.read_csv("out/topics.csv").stability.tolist() == [1, 1, 1]
    by_topic = pd.read_csv("out/topic_counts.csv", index_col="row")
    assert sorted(by_topic.sum(axis=1)) == [15] * 300 + [2000] * 8
    assert "la" not in jc.load("model").column_names_

    everything = run("topics a.csv --all-words --restarts 0 --json")
    assert set(CODES) & {word for words in word_sets(everything) for word in words}
    assert "Left out" not in everything.stderr


def test_a_stream_learns_the_words_and_topics_of_later_batches(run):
    write_texts((0, 1) * 150 + (2, 0) * 100)
    result = run("topics a.csv --batch-size 250 --top 12 --json --output out --pictures out")
    assert word_sets(result) == THEMES
    assert "Fitted 508 rows, except for 8" in result.stderr
    assert pd.read_csv("out/topics.csv").tokens.sum() == pytest.approx(500 * 15)


def test_a_stream_of_counts_has_every_token(run):
    Path("a.svm").write_text("1 1:9 2:6\n2 3:8 4:4\n" * 20 + "1 7:5\n")
    topics = json.loads(run("topics a.svm --batch-size 20 --json").stdout)["topics"]
    assert sum(topic["tokens"] for topic in topics) == pytest.approx(27 * 20 + 5)


def test_a_run_of_an_earlier_release_resumes_with_all_its_words(run):
    write_texts((0, 1) * 4)
    command = "topics a.csv --num-sweeps 20 --checkpoint runs --json"
    expected = word_sets(run(f"{command} --smoothing 0.05"))
    saved = read_archive(Path("runs/fit"), "checkpoint", {})
    del saved["settings"]["may_use_threads"]
    write_archive(Path("runs/fit"), "checkpoint", saved, {}, compress=False)
    assert word_sets(run(command)) == expected


def test_pictures_show_the_model():
    model = jc.TopicModel(num_sweeps=100, num_chains=2, random_state=0).fit(COUNTS)
    first, second, third = Figure().subplots(3)
    bars = jc.plots.topic_words(model, ax=first).patches
    shares = 100 * model.topic_sizes_ / model.topic_sizes_.sum()
    assert [bar.get_width() for bar in bars] == pytest.approx(shares)
    lines = jc.plots.topic_trace(model, "mass", ax=second).lines
    assert [y for line in lines for y in line.get_ydata()] == model.trace_.mass.tolist()
    image = jc.plots.document_topics(model, ax=third).images[0].get_array()
    assert sorted(image.tolist()) == sorted(model.document_topics_.tolist())
    assert image.argmax(1).tolist() == sorted(model.document_topics_.argmax(1))


def test_the_report_relates_topics_to_rows_and_labels(run):
    table = pd.DataFrame(COUNTS, columns=list("abcd")).assign(label=["sport", "news"] * 10)
    table.rename(index="doc{}".format).rename_axis("id").to_csv("b.csv")
    command = "topics b.csv --label-column label --n-topics 2 --num-sweeps 40"
    report = json.loads(run(f"{command} --json --output out").stdout)
    assert [x["distinctive_words"] for x in report["topics"]] == [["a", "b"], ["c", "d"]]
    assert [{int(x[-1]) % 2 for x in y["typical_rows"]} for y in report["topics"]] == [{0}, {1}]
    main = pd.read_csv("out/main_topics.csv")
    assert main.topic[main["rank"] == 0].tolist() == [0, 1] * 10
    assert pd.read_csv("out/labels.csv", index_col=0).idxmax(axis=1).to_dict() == {
        "news": "topic1",
        "sport": "topic0",
    }
    assert "main topics" in run(command).stdout
