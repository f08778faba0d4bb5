import json
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.io import mmwrite

import jaxcount as jc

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
        ("a\nb\nc\nd", "--smoothing some", "a number or infer"),
        ("a\nb\nc\nd", "--max-tokens 9", "270 tokens"),
    ],
)
def test_errors_name_their_cause(run, words, options, message):
    Path("words.txt").write_text(words)
    result = run(f"{COMMAND} {options}")
    assert result.exit_code == 1
    assert message in result.stderr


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
