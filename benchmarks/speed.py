"""Time and memory on 20 Newsgroups, beside scikit-learn in the same run."""

from functools import partial
from pathlib import Path
from typing import Any

from common import PUBLISHED, Split, in_new_process, load_split, parser, race, split_files
from corpora import load_texts
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from jaxcount import NaiveBayes, TextCounter


def svm(split: Split) -> float:
    model = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC())
    return model.fit(split.train, split.train_labels).score(split.test, split.test_labels)


def ours(split: Split, process: str = "gnbp", **options: Any) -> float:
    model = NaiveBayes(process, random_state=0, **options)
    return model.fit(split.train, split.train_labels).score(split.test, split.test_labels)


def show(work: str, time: float, peer: str, peer_time: float) -> None:
    print(
        f"{work:48} {time:8.4f} s = {time / peer_time:5.2f} × {peer} ({peer_time:.4f} s)",
        flush=True,
    )


def warm(split: Split, rounds: int, processes: list[str]) -> None:
    print(f"accuracy {ours(split):.1%}, and the SVM's {svm(split):.1%}")
    peer = MultinomialNB().fit(split.train, split.train_labels)
    for process in processes:
        default = partial(ours, split, process)
        published = partial(ours, split, process, **PUBLISHED)
        times = race(rounds, default=default, published=published, svm=partial(svm, split))
        for rule in ("default", "published"):
            show(f"{process} {rule} fit + predict, compiled", times[rule], "SVM", times["svm"])
        model = NaiveBayes(process, num_samples=1, random_state=0, **PUBLISHED)
        model.fit(split.train, split.train_labels)
        times = race(
            5 * rounds,
            ours=partial(model.predict, split.test),
            nb=partial(peer.predict, split.test),
        )
        show(f"{process} predict with one draw", times["ours"], "MultinomialNB", times["nb"])


def one_text(data: Path) -> None:
    pipelines = {
        "ours": make_pipeline(TextCounter(), NaiveBayes(random_state=0)),
        "SVM": make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC()),
        "MultinomialNB": make_pipeline(CountVectorizer(), MultinomialNB()),
    }
    text = ["The shuttle launch was delayed again, and the crew will try for orbit on Tuesday"]
    for name in ("posts", "sms"):
        texts, labels, trains = load_texts(data, name)
        calls = {
            key: partial(pipeline.fit(texts[trains], labels[trains]).predict, text)
            for key, pipeline in pipelines.items()
        }
        times = race(300, **calls)
        for peer in ("SVM", "MultinomialNB"):
            show(f"predict one short text, trained on {name}", times["ours"], peer, times[peer])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--processes", nargs="+", default=["gnbp"])
    arguments = options.parse_args()
    folder = arguments.data / "20news"

    # First, because a child's peak memory starts from its parent's size.
    run = in_new_process("-m", "jaxcount", "classify", *split_files(folder), "--json")
    print(f"jaxcount classify: {run['wall']:.1f} s, {run['peak']:.2f} GB")
    warm(load_split(folder), arguments.rounds, arguments.processes)
    one_text(arguments.data)


if __name__ == "__main__":
    main()
