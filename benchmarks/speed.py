"""Time and memory on 20 Newsgroups, beside scikit-learn in the same run."""

import json
import tempfile
from functools import partial
from statistics import median

from common import Split, in_new_process, load_split, parser, race, seconds, split_files


def svm(split: Split) -> None:
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    model = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC())
    model.fit(split.train, split.train_labels).predict(split.test)


def ours(split: Split, process: str = "gnbp") -> None:
    import jaxcount as jc

    jc.NaiveBayes(process, random_state=0).fit(split.train, split.train_labels).predict(split.test)


def show(work: str, time: float, peer: str, peer_time: float) -> None:
    print(
        f"{work:46} {time:7.3f} s = {time / peer_time:5.2f} × {peer} ({peer_time:.3f} s)",
        flush=True,
    )


def warm(split: Split, rounds: int) -> None:
    from sklearn.naive_bayes import MultinomialNB

    import jaxcount as jc

    peer = MultinomialNB().fit(split.train, split.train_labels)
    for process in ("gnbp", "nbp", "bnbp"):
        times = race(rounds, ours=partial(ours, split, process), svm=partial(svm, split))
        show(f"{process} fit + predict, compiled", times["ours"], "SVM", times["svm"])
        for num_draws in (jc.NaiveBayes().num_samples, 1):
            model = jc.NaiveBayes(process, num_samples=num_draws, random_state=0)
            model.fit(split.train, split.train_labels)
            times = race(
                rounds,
                ours=partial(model.predict, split.test),
                nb=partial(peer.predict, split.test),
            )
            work = f"{process} predict for each draw, of {num_draws}"
            show(work, times["ours"] / num_draws, "MultinomialNB", times["nb"])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--once", choices=["ours", "svm"], help="one cold run, for this script")
    arguments = options.parse_args()
    folder = arguments.data / "20news"
    if arguments.once:
        work = {"ours": ours, "svm": svm}[arguments.once]
        print(json.dumps({"seconds": seconds(partial(work, load_split(folder)))}))
        return

    # First, because a child's peak memory starts from its parent's size.
    runs = [
        [in_new_process(__file__, arguments.data, "--once", name) for name in ("ours", "svm")]
        for _ in range(arguments.rounds)
    ]
    for key, work in (("seconds", "with its imports"), ("wall", "the whole process")):
        times = [median(run[key] for run in side) for side in zip(*runs, strict=True)]
        show(f"gnbp fit + predict, cold, {work}", times[0], "SVM", times[1])
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            command = ("-m", "jaxcount", "classify", *split_files(folder), "--json")
            run = in_new_process(*command, cache=cache)
            print(f"jaxcount classify, {state} cache: {run['wall']:.1f} s, {run['peak']:.2f} GB")
    warm(load_split(folder), arguments.rounds)


if __name__ == "__main__":
    main()
