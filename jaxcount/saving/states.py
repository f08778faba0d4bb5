"""What a saved model holds: each estimator's private objects, as a state of named arrays.

The keys written here are the file format. Private classes and their fields are free to change, so
long as these functions go on reading and writing the same keys.

Unless ``keep`` is true, the keys that hold training rows have None, and further keys hold the
summaries that predictions need. Format 2 is this format with the training rows always kept.
"""

from typing import Any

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
from jaxcount.clustering.hierarchy import Hierarchy, Merge, PooledHierarchy, Tree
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
from jaxcount.topics.assignments import Assignment
from jaxcount.topics.fitted_topics import Topics
from jaxcount.topics.topic_model import TopicModel

State = dict[str, Any]

# The keys that have the names of today's fields. To rename a field, map it below.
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
_CLUSTERS = "prior", "likelihood", "betas", "columns", "num_words", "counts", "members"
_INTAKE = "layer", "text_counter_", "feature_filter_"
_HIERARCHY = "matrix", "labels", "uncertainty"
_SEEN = (
    *("columns", "frequencies", "num_rows", "median_size"),
    *("unique_share", "correlation", "unique_counts", "largest_unique"),
)
_CLOCK = "unit", "step", "anchor"
_CURVES = "lengths", "means", "spreads"
_THRESHOLDS = "num_members", "ranks", "scores"
_TALLIES = "counts", "sums", "weights", "spare", "stickiness", "hyper"


def _fields(value: Any, names: tuple[str, ...]) -> State:
    return {name: getattr(value, name) for name in names}


def _entries(state: State, names: tuple[str, ...]) -> State:
    return {name: state[name] for name in names}


def _seen_from(state: State, matrix: sparse.csr_array | None) -> SeenFeatures:
    if "seen" in state:
        return SeenFeatures(**_entries(state["seen"], _SEEN))
    return SeenFeatures.of(matrix)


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
    """A posterior is conditioned on its counts, so only what it says of their rows is optional."""
    counts = posterior.counts if keep else _anonymous(posterior.counts)
    draws = posterior._draws.scalars | {"row_parameters": posterior._draws.row_parameter}
    return (
        _fields(posterior, ("process", "method", "hyperpriors", *_INTAKE))
        | draws
        | {"counts": counts}
    )


def posterior_from(**state: Any) -> Posterior:
    process = choose("The saved process", state["process"], PROCESSES)
    process = process.with_discount(None) if "discount" in state else process
    process = process.at(**{x.name: state[x.name] for x in process.extra_parameters})
    draws = PriorParameters(process, state["mass"], state["concentration"], state["row_parameters"])
    posterior = Posterior(
        state["process"], state["method"], state["hyperpriors"], state["counts"], draws
    )
    vars(posterior).update({name: state[name] for name in _INTAKE if state.get(name) is not None})
    return posterior


def _layout_state(classes: ClassTable) -> State:
    """Weights are stored with their features and classes, so they depend on no layout."""
    features = classes.sharing.features
    places, labels = np.divmod(classes.slot_keys, classes.num_classes)
    return {"features": features, "slot_features": features[places], "slot_classes": labels}


def _by_place(classes: ClassTable, layout: State, values: np.ndarray) -> np.ndarray:
    """An array over features ends with one more value, for those that no class has seen."""
    sharing = classes.sharing
    return values[np.argsort(np.append(sharing.places(layout["features"]), len(sharing.features)))]


def _by_slot(classes: ClassTable, layout: State, values: np.ndarray) -> np.ndarray:
    places = classes.sharing.places(layout["slot_features"])
    return np.append(0.0, values[np.argsort(classes.slots_of(places, layout["slot_classes"]))])


def _refinement_state(classes: ClassTable, refined: Refined) -> State:
    fitted, standards = refined
    state = _layout_state(classes) | {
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
        frequencies=_by_place(classes, state, state["frequencies"]),
        temperature=Temperature(*np.transpose([state["temperature"][name] for name in TRAITS])),
        feature_weights=_by_place(classes, state, state["feature_weights"]),
        slot_weights=_by_slot(classes, state, state["slot_weights"]),
        biases=state["biases"],
    )
    return Refined(fitted, state["novelty"] and _novelty_from(classes, state | state["novelty"]))


def _novelty_state(classes: ClassTable, standards: novelty.Novelty) -> State:
    """The novelty of a classifier without a refinement, which would otherwise hold it."""
    fit = standards.fit
    layout = _layout_state(classes) | {"slot_directions": fit.directions[1:]}
    return _fields(standards, _CURVES) | _fields(fit, ("num_rows", "frequencies")) | layout


def _novelty_from(classes: ClassTable, state: State) -> novelty.Novelty:
    frequencies = _by_place(classes, state, state["frequencies"])
    directions = _by_slot(classes, state, state["slot_directions"])
    measures = novelty.FitMeasures(state["num_rows"], frequencies, directions)
    return novelty.Novelty(measures, **_entries(state, _CURVES))


def _training_state(learned: Learned, *, keep: bool) -> State:
    rows = learned.training
    if keep and isinstance(rows, TrainingRows):
        by_row = {
            "row_classes": rows.groups,
            "row_weights": rows.weights,
            "row_copies": rows.copies,
        }
        return {"matrix": rows.matrix} | by_row
    summary = learned.summary()
    standards = None if learned.refined else summary.novelty
    return {
        "matrix": None,
        "seen": _fields(summary.seen, _SEEN),
        "class_totals": summary.class_totals,
        "novelty": standards and _novelty_state(learned.classes, standards),
        "thresholds": summary.thresholds and _fields(summary.thresholds, _THRESHOLDS),
    }


def _training_from(state: State, classes: ClassTable) -> TrainingRows | Summary:
    if state["matrix"] is not None:
        by_row = state["row_classes"], state["row_weights"], state.get("row_copies")
        return TrainingRows(state["matrix"], *by_row)
    thresholds = state["thresholds"]
    return Summary(
        seen=_seen_from(state, None),
        class_totals=state["class_totals"],
        novelty=state["novelty"] and _novelty_from(classes, state["novelty"]),
        thresholds=thresholds and novelty.Thresholds(**_entries(thresholds, _THRESHOLDS)),
    )


def _classifier_state(model: NaiveBayes, *, keep: bool) -> State:
    learned = model._learned
    _, _, method, kernel, schedule = learned.sampled_with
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
        "refinement": learned.refined and _refinement_state(learned.classes, learned.refined),
    }


def _classifier_from(state: State) -> State:
    process = state["process"]
    hyperpriors = state["hyperpriors"]
    refinement = state["refinement"]
    settings = ClassifierSettings(
        process, state["vocabulary"], refinement is not None, state["num_features"]
    )
    draws = [
        GroupDraws(row_parameter=None, **_entries(one, _CLASS_DRAWS)) for one in state["draws"]
    ]
    classes = settings.table(hyperpriors, draws)
    refined = refinement and _refined_from(classes, refinement)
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


def _topic_state(model: TopicModel, *, keep: bool) -> State:
    state = _fields(model._topics, _TOPICS) | {"seen": _fields(model._seen, _SEEN)}
    if not (keep and hasattr(model, "_matrix")):
        return state | dict.fromkeys(["matrix", "by_row", "chains"])
    chains = [
        _fields(chain, ("topics", "topic_tables", "row_tables"))
        | _fields(chain.parameters, _TOPIC_PARAMETERS)
        for chain in model._assignments
    ]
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
    assignments = [
        Assignment(
            parameters=topic_prior.TopicParameters(**_entries(chain, _TOPIC_PARAMETERS)),
            **_entries(chain, ("topics", "topic_tables", "row_tables")),
        )
        for chain in state["chains"]
    ]
    return attributes | {"_matrix": matrix, "_assignments": assignments}


def _pooled_state(pooled: PooledHierarchy) -> State:
    merges = [[int(left), int(right), float(cost)] for left, right, cost in pooled.tree.merges]
    tree = _fields(pooled.tree, ("num_found", "sizes")) | {"merges": merges}
    return tree | _fields(pooled, ("counts", "totals"))


def _pooled_from(state: State) -> PooledHierarchy:
    tree = Tree(state["num_found"], state["sizes"], [Merge(*merge) for merge in state["merges"]])
    return PooledHierarchy(tree, state["counts"], state["totals"])


def _cluster_state(model: Clustering, *, keep: bool) -> State:
    hierarchy = model._hierarchy
    if isinstance(hierarchy, Hierarchy) and not keep:
        leaves, tree = hierarchy.tree(model.n_clusters_)
        hierarchy = PooledHierarchy(tree, model._clusters.counts, summed(hierarchy.matrix, leaves))
    return _fields(model._clusters, _CLUSTERS) | {
        "unconstrained_prior": model._clusters.free,
        "totals": model._totals,
        "groups": model._groups,
        "seen": _fields(model._seen, _SEEN),
        "hierarchy": _fields(hierarchy, _HIERARCHY) if isinstance(hierarchy, Hierarchy) else None,
        "leaves": _pooled_state(hierarchy) if isinstance(hierarchy, PooledHierarchy) else None,
    }


def _clusters_from(state: State) -> State:
    rows = state["hierarchy"] and Hierarchy(**_entries(state["hierarchy"], _HIERARCHY))
    return {
        "_clusters": Clusters(free=state["unconstrained_prior"], **_entries(state, _CLUSTERS)),
        "_groups": state["groups"],
        "_totals": state["totals"],
        "_hierarchy": _pooled_from(state["leaves"]) if state.get("leaves") else rows,
        "_seen": _seen_from(state, rows.matrix if rows else state["totals"]),
    }


def _markov_state(model: HiddenMarkovModel, *, keep: bool) -> State:
    states = model._states
    emission = {"emission": states.emission.name, "base": states.emission.base}
    draws = [_fields(draw, _TALLIES) for draw in states.draws]
    times = {"clock": model._clock and _fields(model._clock, _CLOCK), "last_time": model._last_time}
    return emission | times | {"draws": draws, "labels": states.labels, "last_states": states.lasts}


def _markov_from(state: State) -> State:
    emission = choose("The saved emission", state["emission"], EMISSIONS)(state["base"])
    draws = [Tallies(**_entries(draw, _TALLIES)) for draw in state["draws"]]
    clock = state.get("clock")  # Format 2 kept no times.
    return {
        "_states": States(emission, draws, state["labels"], state["last_states"]),
        "_clock": clock and Clock(**_entries(clock, _CLOCK)),
        "_last_time": state.get("last_time"),
    }


ESTIMATORS: dict[type, tuple[Any, Any]] = {
    NaiveBayes: (_classifier_state, _classifier_from),
    TopicModel: (_topic_state, _topics_from),
    Clustering: (_cluster_state, _clusters_from),
    HiddenMarkovModel: (_markov_state, _markov_from),
}
"""For each: a function from the model to its state, and one from that to its private attributes."""
