"""What a saved model holds: each estimator's private objects, as a state of named arrays.

The keys written here are the file format. Private classes and their fields are free to change, so
long as these functions go on reading and writing the same keys.

Unless ``keep`` is true, the keys that hold training rows have None, and further keys hold the
summaries that predictions need. Format 2 is this format with the training rows always kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcount.arguments import choose
from jaxcount.classification import novelty
from jaxcount.classification.class_table import ClassTable
from jaxcount.classification.learning import ClassifierSettings, Learned, Refined, Summary
from jaxcount.classification.naive_bayes import NaiveBayes
from jaxcount.classification.refinement import TRAITS, Refinement, Temperature
from jaxcount.classification.training_rows import TrainingRows
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.clustering.fitted_clusters import Clusters
from jaxcount.clustering.hierarchy import Hierarchy, PooledHierarchy, Tree
from jaxcount.clustering.levels import Merge
from jaxcount.counts.entries import summed
from jaxcount.counts.features import descriptions_of
from jaxcount.counts.gene_ids import ids_of
from jaxcount.counts.overlap import SeenFeatures
from jaxcount.counts.table import Counts
from jaxcount.inference.posteriors.posterior import Posterior
from jaxcount.inference.published_gibbs import GroupDraws
from jaxcount.mcmc.schedules import Schedule
from jaxcount.processes.process import PROCESSES, PriorParameters
from jaxcount.sequences.clocks import Clock
from jaxcount.sequences.emissions import EMISSIONS
from jaxcount.sequences.finite_models import Tallies
from jaxcount.sequences.fitted_states import States
from jaxcount.sequences.hidden_markov import HiddenMarkovModel
from jaxcount.topics import topic_prior
from jaxcount.topics.assignments import Assignment, ChainState, Tally
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.topic_model import TopicModel

State = dict[str, Any]

# Each of these keys has the name of the field that it stores. To rename such a field, take its key
# out of the tuple, and map one to the other in the functions below.
_SCHEDULE = "num_chains", "num_warmup", "num_samples", "thinning"
_CLASS_DRAWS = "mass", "concentration", "rate", "total_weight", "features", "totals"
_TOPICS = (
    "process",
    "columns",
    "num_words",
    "by_word",
    "sizes",
    "weights",
    "exposure_line",
)
_TOPIC_PARAMETERS = "mass", "concentration", "exposure", "smoothing"
_TOPIC_ASSIGNMENT = "topics", "topic_tables", "row_tables"
_TOPIC_TALLY = "row_counts", "word_counts", "topic_tables", "row_tables"
_CLUSTERS = (
    "prior",
    "likelihood",
    "betas",
    "columns",
    "num_words",
    "counts",
    "members",
    "unconstrained_prior",
)
_INTAKE = "layer", "text_counter_", "feature_filter_"
_HIERARCHY = "matrix", "labels", "uncertainty", "draws"
_SEEN = (
    "columns",
    "frequencies",
    "num_rows",
    "median_size",
    "unique_share",
    "correlation",
    "unique_counts",
    "largest_unique",
)
_CLOCK = "unit", "step", "anchor"
_CURVES = "lengths", "means", "spreads"
_THRESHOLDS = "num_members", "ranks", "scores"
_TALLIES = "counts", "sums", "weights", "spare", "stickiness", "hyper"


class Conversion(NamedTuple):
    """The functions from an estimator to its state, and from that to its private attributes."""

    state_of: Callable[..., State]
    attributes_from: Callable[[State], State]


def _fields(value: object, names: tuple[str, ...]) -> State:
    """These attributes of an object, to be saved."""
    return {name: getattr(value, name) for name in names}


def _entries(state: State, names: tuple[str, ...]) -> State:
    """These keys of a saved state, as the arguments of a constructor."""
    return {name: state[name] for name in names}


def _seen_from(state: State, matrix: sparse.csr_array | None) -> SeenFeatures:
    """The saved summary of the training rows or, in an older file, that of their ``matrix``."""
    if "seen" in state:
        return SeenFeatures(**_entries(state["seen"], _SEEN))
    return SeenFeatures.of(matrix)


# Posteriors


def _anonymous(counts: Counts) -> Counts:
    """The counts with nothing about their rows.

    A column of ``column_data`` may be about one sample, so only what results use of it stays.
    """
    names = counts.column_names
    used = {"id": ids_of(counts), "symbol": descriptions_of(names, counts.column_data)}
    used = {header: column for header, column in used.items() if column is not None}
    about = pd.DataFrame(used, names) if used else None
    return Counts(counts.matrix, column_names=names, column_data=about)


def posterior_state(posterior: Posterior, *, keep: bool) -> State:
    """A posterior always needs its counts, so ``keep`` concerns only what describes their rows."""
    counts = posterior.counts if keep else _anonymous(posterior.counts)
    draws = posterior._draws.scalars | {"row_parameters": posterior._draws.row_parameter}
    settings = _fields(posterior, ("process", "method", "hyperpriors", *_INTAKE))
    return {**settings, **draws, "counts": counts}


def posterior_from(**state: Any) -> Posterior:
    process = choose("The saved process", state["process"], PROCESSES)
    if "discount" in state:
        process = process.with_discount(None)
    process = process.at(**{extra.name: state[extra.name] for extra in process.extra_parameters})
    draws = PriorParameters(process, state["mass"], state["concentration"], state["row_parameters"])
    posterior = Posterior(
        state["process"], state["method"], state["hyperpriors"], state["counts"], draws
    )
    vars(posterior).update({name: state[name] for name in _INTAKE if state.get(name) is not None})
    return posterior


# Classifiers. A slot is a pair of a feature and a class that has seen it.


def _keys_of_weights(classes: ClassTable) -> State:
    """The feature and the class that each weight belongs to.

    They are stored with the weights, so that a file does not depend on the order in a `ClassTable`.
    """
    features = classes.sharing.features
    feature_indices, labels = np.divmod(classes.pair_keys, classes.num_classes)
    return {
        "features": features,
        "slot_features": features[feature_indices],
        "slot_classes": labels,
    }


def _in_order_of_features(classes: ClassTable, state: State, key: str) -> np.ndarray:
    """A saved array over features, in the order of ``classes``."""
    sharing = classes.sharing
    feature_indices = sharing.feature_indices_of(state["features"])
    # The array ends with one more value, for all the features that no class has seen.
    order = np.argsort(np.append(feature_indices, len(sharing.features)))
    return state[key][order]


def _in_order_of_slots(classes: ClassTable, state: State, key: str) -> np.ndarray:
    """A saved array over slots, in the order of ``classes``."""
    feature_indices = classes.sharing.feature_indices_of(state["slot_features"])
    order = np.argsort(classes.pair_indices_of(feature_indices, state["slot_classes"]))
    # Slot 0 stands for all other pairs. Its value is 0, and is not saved.
    return np.append(0.0, state[key][order])


def _refinement_state(classes: ClassTable, refined: Refined) -> State:
    fitted, standards = refined
    state = _keys_of_weights(classes) | {
        "num_rows": fitted.num_rows,
        "temperature": dict(zip(TRAITS, np.transpose(fitted.temperature), strict=True)),
        "biases": fitted.biases,
        "frequencies": fitted.frequencies,
        "feature_weights": fitted.feature_weights,
        "slot_weights": fitted.slot_weights[1:],
        "novelty": None,
    }
    if standards is not None:
        curves = _fields(standards, _CURVES)
        state["novelty"] = curves | {"slot_directions": standards.fit.directions[1:]}
    return state


def _refined_from(classes: ClassTable, state: State) -> Refined:
    fitted = Refinement(
        num_rows=state["num_rows"],
        frequencies=_in_order_of_features(classes, state, "frequencies"),
        temperature=Temperature(*np.transpose([state["temperature"][name] for name in TRAITS])),
        feature_weights=_in_order_of_features(classes, state, "feature_weights"),
        slot_weights=_in_order_of_slots(classes, state, "slot_weights"),
        biases=state["biases"],
    )
    standards = None
    if state["novelty"] is not None:
        # The novelty shares the refinement's frequencies, and the keys of its weights.
        standards = _novelty_from(classes, state | state["novelty"])
    return Refined(fitted, standards)


def _novelty_state(classes: ClassTable, standards: novelty.Novelty) -> State:
    """The novelty of a classifier without a refinement, which would otherwise hold it."""
    fit = standards.fit
    return {
        **_fields(standards, _CURVES),
        **_fields(fit, ("num_rows", "frequencies")),
        **_keys_of_weights(classes),
        "slot_directions": fit.directions[1:],
    }


def _novelty_from(classes: ClassTable, state: State) -> novelty.Novelty:
    frequencies = _in_order_of_features(classes, state, "frequencies")
    directions = _in_order_of_slots(classes, state, "slot_directions")
    measures = novelty.FitMeasures(state["num_rows"], frequencies, directions)
    return novelty.Novelty(measures, **_entries(state, _CURVES))


def _training_state(learned: Learned, *, keep: bool) -> State:
    """A classifier's training rows or, without them, the summaries that its predictions need."""
    rows = learned.training
    if keep and isinstance(rows, TrainingRows):
        return {
            "matrix": rows.matrix,
            "row_classes": rows.groups,
            "row_weights": rows.weights,
            "row_copies": rows.copies,
        }

    summary = learned.summary()
    state: State = {
        "matrix": None,
        "seen": _fields(summary.seen, _SEEN),
        "class_totals": summary.class_totals,
        "novelty": None,
        "thresholds": None,
    }
    if summary.novelty is not None and learned.refined is None:
        state["novelty"] = _novelty_state(learned.classes, summary.novelty)
    if summary.thresholds is not None:
        state["thresholds"] = _fields(summary.thresholds, _THRESHOLDS)
    return state


def _training_from(state: State, classes: ClassTable) -> TrainingRows | Summary:
    if state["matrix"] is not None:
        by_row = state["row_classes"], state["row_weights"], state.get("row_copies")
        return TrainingRows(state["matrix"], *by_row)

    standards = None
    if state["novelty"] is not None:
        standards = _novelty_from(classes, state["novelty"])
    thresholds = None
    if state["thresholds"] is not None:
        thresholds = novelty.Thresholds(**_entries(state["thresholds"], _THRESHOLDS))
    return Summary(
        seen=_seen_from(state, None),
        class_totals=state["class_totals"],
        novelty=standards,
        thresholds=thresholds,
    )


def _classifier_state(model: NaiveBayes, *, keep: bool) -> State:
    learned = model._learned
    _, _, method, kernel, schedule = learned.sampled_with
    refinement = None
    if learned.refined is not None:
        refinement = _refinement_state(learned.classes, learned.refined)
    return {
        **_fields(learned.settings, ("process", "vocabulary", "num_features")),
        **_fields(schedule, _SCHEDULE),
        "hyperpriors": learned.hyperpriors,
        "method": method,
        "kernel": kernel,
        "ignores_unmeasured": learned.ignores_unmeasured,
        "seed": learned.seed,
        **_training_state(learned, keep=keep),
        "draws": [_fields(draws, _CLASS_DRAWS) for draws in learned.draws],
        "refinement": refinement,
    }


def _classifier_from(state: State) -> State:
    process = state["process"]
    hyperpriors = state["hyperpriors"]
    refinement = state["refinement"]
    settings = ClassifierSettings(
        process, state["vocabulary"], refinement is not None, state["num_features"]
    )
    draws = [
        GroupDraws(row_parameter=None, **_entries(saved, _CLASS_DRAWS)) for saved in state["draws"]
    ]
    classes = settings.table(hyperpriors, draws)
    refined = None if refinement is None else _refined_from(classes, refinement)
    learned = Learned(
        settings=settings,
        hyperpriors=hyperpriors,
        sampled_with=(
            process,
            hyperpriors,
            state["method"],
            state["kernel"],
            Schedule(**_entries(state, _SCHEDULE)),
        ),
        training=_training_from(state, classes),
        ignores_unmeasured=state["ignores_unmeasured"],
        draws=draws,
        classes=classes,
        refined=refined,
        seed=state["seed"],
    )
    return {"_learned": learned}


# Topic models


def _topic_chain_state(chain: ChainState) -> State:
    keys = _TOPIC_TALLY if isinstance(chain, Tally) else _TOPIC_ASSIGNMENT
    return _fields(chain, keys) | _fields(chain.parameters, _TOPIC_PARAMETERS)


def _topic_chain_from(state: State) -> ChainState:
    parameters = topic_prior.TopicParameters(**_entries(state, _TOPIC_PARAMETERS))
    if "topics" in state:
        return Assignment(parameters=parameters, **_entries(state, _TOPIC_ASSIGNMENT))
    return Tally(parameters=parameters, **_entries(state, _TOPIC_TALLY))


def _topic_state(model: TopicModel, *, keep: bool) -> State:
    state = _fields(model._topics, _TOPICS) | {"seen": _fields(model._seen, _SEEN)}
    if not (keep and hasattr(model, "_matrix")):
        return state | dict.fromkeys(["matrix", "by_row", "chains"])
    chains = list(map(_topic_chain_state, model._assignments))
    return state | {"matrix": model._matrix, "by_row": model._topics.by_row, "chains": chains}


def _topics_from(state: State) -> State:
    matrix = state["matrix"]
    by_row = np.zeros((0, len(state["sizes"]))) if matrix is None else state["by_row"]
    attributes: State = {
        "_topics": Topics(by_row=by_row, **_entries(state, _TOPICS)),
        "_seen": _seen_from(state, matrix),
    }
    if matrix is None:
        return attributes
    assignments = list(map(_topic_chain_from, state["chains"]))
    return attributes | {"_matrix": matrix, "_assignments": assignments}


# Clusterings


def _pooled_state(pooled: PooledHierarchy) -> State:
    merges = [[int(left), int(right), float(cost)] for left, right, cost in pooled.tree.merges]
    tree = _fields(pooled.tree, ("num_found", "sizes")) | {"merges": merges}
    return tree | _fields(pooled, ("counts", "totals", "level"))


def _pooled_from(state: State) -> PooledHierarchy:
    tree = Tree(state["num_found"], state["sizes"], [Merge(*merge) for merge in state["merges"]])
    return PooledHierarchy(tree, state["counts"], state["totals"], state["level"])


def _cluster_state(model: Clustering, *, keep: bool) -> State:
    hierarchy = model._hierarchy
    if isinstance(hierarchy, Hierarchy) and not keep:
        # Without the rows, the tree's leaves and their summed counts are enough to cut it again.
        leaves, tree = hierarchy.tree(model.n_clusters_)
        totals = summed(hierarchy.matrix, leaves)
        hierarchy = PooledHierarchy(tree, model._clusters.counts, totals, hierarchy.level)
    return _fields(model._clusters, _CLUSTERS) | {
        "totals": model._totals,
        "groups": model._groups,
        "seen": _fields(model._seen, _SEEN),
        "hierarchy": _fields(hierarchy, _HIERARCHY) if isinstance(hierarchy, Hierarchy) else None,
        "leaves": _pooled_state(hierarchy) if isinstance(hierarchy, PooledHierarchy) else None,
    }


def _clusters_from(state: State) -> State:
    hierarchy: Hierarchy | PooledHierarchy | None = None
    matrix = state["totals"]  # A file of format 1 has neither the rows nor their summary.
    if state["hierarchy"] is not None:
        # Without draws, the tree is the one that a file from before the default level had.
        hierarchy = Hierarchy(**_entries({"draws": None} | state["hierarchy"], _HIERARCHY))
        matrix = state["hierarchy"]["matrix"]
    elif state.get("leaves") is not None:
        hierarchy = _pooled_from(state["leaves"])
    return {
        "_clusters": Clusters(**_entries(state, _CLUSTERS)),
        "_groups": state["groups"],
        "_totals": state["totals"],
        "_hierarchy": hierarchy,
        "_seen": _seen_from(state, matrix),
    }


# Hidden Markov models


def _markov_state(model: HiddenMarkovModel, *, keep: bool) -> State:
    """The state holds no training rows, so ``keep`` makes no difference."""
    states = model._states
    return {
        "emission": states.emission.name,
        "base": states.emission.base,
        "clock": None if model._clock is None else _fields(model._clock, _CLOCK),
        "last_time": model._last_time,
        "draws": [_fields(draw, _TALLIES) for draw in states.draws],
        "labels": states.labels,
        "last_states": states.last_states,
    }


def _markov_from(state: State) -> State:
    emission_class = choose("The saved emission", state["emission"], EMISSIONS)
    emission = emission_class(state["base"])
    draws = [Tallies(**_entries(draw, _TALLIES)) for draw in state["draws"]]
    clock = state.get("clock")  # Format 2 kept no times.
    return {
        "_states": States(emission, draws, state["labels"], state["last_states"]),
        "_clock": None if clock is None else Clock(**_entries(clock, _CLOCK)),
        "_last_time": state.get("last_time"),
    }


ESTIMATORS: dict[type, Conversion] = {
    NaiveBayes: Conversion(_classifier_state, _classifier_from),
    TopicModel: Conversion(_topic_state, _topics_from),
    Clustering: Conversion(_cluster_state, _clusters_from),
    HiddenMarkovModel: Conversion(_markov_state, _markov_from),
}
