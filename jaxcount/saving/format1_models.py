"""Models of format 1, which stored private attributes as they were, converted to today's states.

Each private class is read as a plain dict. The names and orders here describe those files, and must
never change.
"""

from typing import Any

import numpy as np

State = dict[str, Any]

RECORDS = (
    *("Schedule", "Parameters", "GroupDraws", "Learned", "ClassifierSettings", "Refinement"),
    *("Temperature", "Novelty", "NoveltyFit", "TopicFit", "Topics", "Assignment"),
    *("TopicParameters", "Clusters"),
)
_TRAITS = "intercept", "row_size", "count", "frequency", "spread", "row_spread"


def posterior_state(draws: State, **others: Any) -> State:
    return others | draws | {"row_parameters": draws["own"]}


def _refinement(draws: list[State], fitted: State, novelty: State | None) -> State:
    """Convert a classifier's refinement.

    Features were in rising order, and slots in order of feature and then class, from 1.
    """
    features = np.concatenate([one["features"] for one in draws])
    classes = np.repeat(np.arange(len(draws)), [len(one["features"]) for one in draws])
    order = np.lexsort((classes, features))
    temperature = np.transpose([fitted["temperature"][x] for x in ("powers", "lowest", "highest")])
    return fitted | {
        "temperature": dict(zip(_TRAITS, temperature, strict=True)),
        "features": np.unique(features),
        "slot_features": features[order],
        "slot_classes": classes[order],
        "slot_weights": fitted["slot_weights"][1:],
        "novelty": novelty and novelty | {"slot_directions": novelty["fit"]["directions"][1:]},
    }


def _classifier(settings: State, attributes: State) -> State:
    learned = attributes.pop("_learned")
    (_, _, method, schedule) = learned["sampled_with"]
    refined = learned["refined"]
    refinement = refined and _refinement(learned["draws"], *refined)
    others = {"method": method, "row_classes": learned["groups"], "refinement": refinement}
    others |= {"kernel": settings["kernel"], "row_weights": np.ones(len(learned["groups"]))}
    others["ignores_unmeasured"] = False
    return learned | learned["settings"] | schedule | others


def _topic_chain(lengths: np.ndarray, topics: np.ndarray, tables: Any, parameters: State) -> State:
    """Convert one chain of a topic model.

    Each token had a table, whose label was unique within its row.
    """
    state = parameters | {"topics": topics, "topic_tables": None, "row_tables": None}
    if tables is not None:
        rows = np.repeat(np.arange(len(lengths)), lengths)
        firsts = np.unique(rows * np.int64(2**32) + tables, return_index=True)[1]
        state["topic_tables"] = np.bincount(topics[firsts])
        state["row_tables"] = np.bincount(rows[firsts], minlength=len(lengths))
    return state


def _topic_model(settings: State, attributes: State) -> State:
    fit = attributes.pop("_fit")
    matrix = attributes.pop("_matrix")
    chains = [_topic_chain(matrix.sum(1), **chain) for chain in fit["assignments"]]
    return fit["topics"] | {"matrix": matrix, "chains": chains}


def _clustering(settings: State, attributes: State) -> State:
    """Convert a clustering.

    It kept no rows, its vocabulary was every column, and no likelihood froze P1.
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
    convert = {"NaiveBayes": _classifier, "TopicModel": _topic_model, "Clustering": _clustering}
    state = convert[name](settings, learnt) if name in convert else None
    return {"settings": settings, "attributes": learnt, "state": state}
