"""Models of format 1, which stored private attributes as they were, as the present states.

Each private class is read as a plain dict. The names and orders here describe those files, and must
never change.
"""

from typing import Any

import numpy as np

State = dict[str, Any]

RECORDS = (
    "Schedule",
    "Parameters",
    "GroupDraws",
    "Learned",
    "ClassifierSettings",
    "Refinement",
    "Temperature",
    "Novelty",
    "NoveltyFit",
    "TopicFit",
    "Topics",
    "Assignment",
    "TopicParameters",
    "Clusters",
)
_TRAITS = "intercept", "row_size", "count", "frequency", "spread", "row_spread"


def posterior_state(draws: State, **others: object) -> State:
    return {**others, **draws, "row_parameters": draws["own"]}


def _refinement(draws: list[State], fitted: State, novelty: State | None) -> State:
    """Convert a classifier's refinement. ``draws`` has one entry for each class."""
    # Arrays over features were in rising order. Arrays over the pairs of a feature and a class that
    # had seen it were in order of feature and then class, after one element for all other pairs.
    features = np.concatenate([of_class["features"] for of_class in draws])
    classes = np.repeat(np.arange(len(draws)), [len(of_class["features"]) for of_class in draws])
    order = np.lexsort((classes, features))

    # The temperature was three arrays over the traits, and is now three numbers for each trait.
    temperature = fitted["temperature"]
    by_trait = np.transpose([temperature["powers"], temperature["lowest"], temperature["highest"]])
    if novelty is not None:
        novelty = novelty | {"slot_directions": novelty["fit"]["directions"][1:]}
    return fitted | {
        "temperature": dict(zip(_TRAITS, by_trait, strict=True)),
        "features": np.unique(features),
        "slot_features": features[order],
        "slot_classes": classes[order],
        "slot_weights": fitted["slot_weights"][1:],
        "novelty": novelty,
    }


def _classifier(settings: State, attributes: State) -> State:
    learned = attributes.pop("_learned")
    _process, _hyperpriors, method, schedule = learned["sampled_with"]
    refinement = None
    if learned["refined"] is not None:
        fitted, novelty = learned["refined"]
        refinement = _refinement(learned["draws"], fitted, novelty)
    return {
        **learned,
        **learned["settings"],
        **schedule,
        "method": method,
        "kernel": settings["kernel"],
        "row_classes": learned["groups"],
        "row_weights": np.ones(len(learned["groups"])),
        "refinement": refinement,
        "ignores_unmeasured": False,
    }


def _topic_chain(
    lengths: np.ndarray, topics: np.ndarray, tables: np.ndarray | None, parameters: State
) -> State:
    """Convert one chain of a topic model. ``lengths`` has the number of tokens in each row."""
    state = parameters | {"topics": topics, "topic_tables": None, "row_tables": None}
    if tables is not None:
        # Each token had a table, whose label was unique within its row. Only the numbers of tables
        # are kept, so each is counted once, at its first token.
        rows = np.repeat(np.arange(len(lengths)), lengths)
        _, first_tokens = np.unique(rows * np.int64(2**32) + tables, return_index=True)
        state["topic_tables"] = np.bincount(topics[first_tokens])
        state["row_tables"] = np.bincount(rows[first_tokens], minlength=len(lengths))
    return state


def _topic_model(attributes: State) -> State:
    fit = attributes.pop("_fit")
    matrix = attributes.pop("_matrix")
    chains = [_topic_chain(matrix.sum(1), **chain) for chain in fit["assignments"]]
    return fit["topics"] | {"matrix": matrix, "chains": chains}


def _clustering(attributes: State) -> State:
    """Convert a clustering.

    It kept no rows, and its vocabulary was every column. Its likelihood "presence" is the one that
    is now called "presence-in-order".
    """
    clusters = attributes.pop("_clusters")
    return clusters | {
        "likelihood": clusters["likelihood"].replace("presence", "presence-in-order"),
        "unconstrained_prior": clusters["free"],
        "num_words": attributes["n_features_in_"],
        "groups": np.arange(len(clusters["members"])),
        "totals": attributes.pop("_totals"),
        "hierarchy": None,
    }


def estimator_parts(name: str, settings: State, learnt: State) -> State:
    """The three parts of an estimator of this class. ``learnt`` is the key that those files use.

    Each conversion takes the private attributes out of ``learnt``, which leaves the public ones.
    """
    state = None
    if name == "NaiveBayes":
        state = _classifier(settings, learnt)
    elif name == "TopicModel":
        state = _topic_model(learnt)
    elif name == "Clustering":
        state = _clustering(learnt)
    return {"settings": settings, "attributes": learnt, "state": state}
