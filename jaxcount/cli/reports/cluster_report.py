"""The report of `cluster`: the clusters, their agreement with labels, and any held-out scores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from jaxcount import plots
from jaxcount.arguments import whole_number
from jaxcount.cli.reports.anndata_copy import annotated_copy
from jaxcount.cli.reports.inputs import Dataset, with_row_names
from jaxcount.cli.reports.report import Line, Listing, Monitor, Picture, Report, joined
from jaxcount.clustering.cluster_model import Clustering
from jaxcount.clustering.cluster_priors import (
    FEWEST_ROWS,
    num_set_aside,
    score_priors,
    score_table,
    split_rows,
)
from jaxcount.clustering.prior_families import FAMILIES
from jaxcount.counts.table import Counts
from jaxcount.io.annotation import add_results
from jaxcount.partitions.label_vectors import renumbered

TABLES = ("clusters.csv", "rows.csv", "trace.csv", "merges.csv", "priors.csv")


def cluster_reports(
    dataset: Dataset,
    monitor: Monitor,
    *,
    compare: bool,
    set_aside: int | None,
    sample: int | None,
    top: int,
    show: int,
    annotate: Path | None,
    **settings: Any,
) -> Iterator[Report]:
    """Cluster the rows, and report the clusters.

    ``settings`` holds the arguments of `Clustering`.
    """
    counts = dataset.training.counts
    heldout = dataset.heldout
    model = Clustering(**settings)
    if counts.row_names is None:
        counts = replace(counts, row_names=pd.RangeIndex(len(counts)))
    if sample is not None:
        whole_number("--sample", sample, minimum=1, maximum=len(counts))
        counts = split_rows(counts, sample, model.random_state, shuffle=True)[1]
    if set_aside is not None:
        if heldout is not None:
            raise ValueError("Give either --heldout or --set-aside.")
        whole_number("--set-aside", set_aside, minimum=1, maximum=len(counts) - 1)
        counts, heldout = split_rows(counts, set_aside, model.random_state, shuffle=model.shuffle)
    if compare and heldout is None and len(counts) < FEWEST_ROWS:
        raise ValueError("--compare sets a fifth of the rows aside, so needs five, or --heldout.")
    with monitor.progress(f"Sampling: {model.prior}") as progress:
        model.fit(counts, progress=progress, checkpoint=monitor.checkpoint("fit"))
    add = partial(add_results, model=model, rows=dataset.table.counts)
    yield Report(
        model=dataset.training.remembered_by(model),
        files=annotated_copy(annotate, dataset.path, dataset.table, add),
    )

    clusters = _clusters(model, counts, top)
    agreement = _agreement(model, counts)
    yield Report(
        text=_text(model, clusters.head(show), agreement),
        result={
            "settings": settings,
            "num_clusters": model.n_clusters_,
            "parameters": model.parameters_,
            "betas": model.betas_,
            "likelihood": model.likelihood_,
            "clusters": clusters.to_dict("records"),
            "priors": [],
            "labels": model.labels_.tolist(),
            **agreement,
        },
        tables=partial(_tables, model, clusters, counts),
        pictures=_pictures(model, dataset.colours(counts)),
    )
    if compare or heldout is not None:
        yield _held_out_report(
            model, counts, heldout, [*FAMILIES] if compare else [model.prior], monitor
        )


def _held_out_report(
    model: Clustering, counts: Counts, heldout: Counts | None, priors: list[str], monitor: Monitor
) -> Report:
    fitted = None if heldout is None else model
    if heldout is None:
        size = num_set_aside(len(counts))
        monitor.say(
            f"Comparing the priors on {size:,} of the {len(counts):,} rows, after fits to the "
            "others."
        )
        counts, heldout = split_rows(counts, size, model.random_state, shuffle=model.shuffle)
    template = clone(model).set_params(likelihood=model.likelihood_)
    scores = score_priors(
        template,
        counts,
        heldout,
        priors,
        checkpoint_for=monitor.checkpoint,
        progress_for=monitor.progress,
        fitted=fitted,
    )
    table = score_table(scores)
    lines = [
        f"  {prior:12}{value:,.1f} ± {error:.1f}, with {number} clusters"
        for prior, number, value, error in table.itertuples(index=False)
    ]
    picture = Picture([partial(plots.evidence, {prior: x.evidence for prior, x in scores.items()})])
    return Report(
        text=[
            "",
            "Held-out log probability, with its Monte Carlo error. Higher is better.",
            *lines,
        ],
        result={"priors": table.to_dict("records")},
        tables=lambda: {TABLES[-1]: table},
        pictures={"priors.png": picture} if len(scores) > 1 else {},
    )


def _agreement(model: Clustering, counts: Counts) -> dict[str, float]:
    if counts.labels is None:
        return {}
    known = pd.notna(counts.labels)
    if not known.any():
        return {}
    pair = renumbered(counts.labels[known]), model.labels_[known]
    return {
        "adjusted_rand_index": adjusted_rand_score(*pair),
        "normalised_mutual_information": normalized_mutual_info_score(*pair),
    }


def _clusters(model: Clustering, counts: Counts, top: int) -> pd.DataFrame:
    """A row for each cluster, with its most common label if the samples have labels."""

    def features(names: Any) -> list[list[Any]]:
        lines = model.top_features(top, names=names).to_numpy()
        return [[name for name in line if name is not None] for line in lines]

    table = pd.DataFrame(
        {
            "cluster": range(model.n_clusters_),
            "rows": model.cluster_sizes_,
            "uncertainty": np.bincount(model.labels_, model.uncertainty_) / model.cluster_sizes_,
            "features": features(None),
        }
    )
    if model.descriptions_ is not None:
        table["descriptions"] = features(model.descriptions_)
    if counts.labels is not None:
        sizes = Counter(
            x
            for x in zip(model.labels_.tolist(), counts.labels.tolist(), strict=True)
            if x[1] is not None
        )
        most_common = {cluster: (label, n) for (cluster, label), n in reversed(sizes.most_common())}
        labels, numbers = zip(*(most_common.get(x, (None, 0)) for x in table.cluster), strict=True)
        table["main_label"], table["main_label_share"] = (
            np.array(labels, object),
            np.array(numbers) / table.rows,
        )
    return table


def _text(model: Clustering, clusters: pd.DataFrame, agreement: dict[str, float]) -> list[Line]:
    columns = {
        "cluster": clusters.cluster,
        "rows": clusters.rows.map("{:,}".format),
        "unsure": clusters.uncertainty.map("{:.0%}".format),
        "top features": clusters.get("descriptions", clusters.features).map(joined),
    }
    text: list[Line] = [
        Listing(list(columns), list(zip(*columns.values(), strict=True)), text_column=3)
    ]
    rest = model.cluster_sizes_[len(clusters) :].tolist()
    if rest:
        text.append(f"{len(rest)} more hold {sum(rest):,} rows: see --show.")
    if "main_label" in clusters:
        known = clusters[clusters.main_label_share > 0].itertuples()
        rows = [(x.cluster, f"{x.main_label_share:.0%}", x.main_label) for x in known]
        text += ["", Listing(["cluster", "share", "main label"], rows, text_column=2)]
    low, high = model.trace_.num_clusters[~model.trace_.warmup].agg(["min", "max"])
    joint = "and from" if model.n_clusters is None else "as asked. There were from"
    text += ["", f"Clusters: {model.n_clusters_}, {joint} {low} to {high} in single draws."]
    if agreement:
        found = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in agreement.items())
        text.append(f"Against the labels: {joined(found).replace('rand', 'Rand')}.")
    return text


def _tables(model: Clustering, clusters: pd.DataFrame, counts: Counts) -> dict[str, pd.DataFrame]:
    lists = clusters.columns.intersection(["features", "descriptions"])
    flat = clusters.assign(**{name: clusters[name].map(joined) for name in lists})
    rows = pd.DataFrame({"cluster": model.labels_, "uncertainty": model.uncertainty_})
    frames = flat, with_row_names(rows, counts), model.trace_, model.hierarchy_.reset_index()
    return dict(zip(TABLES, frames, strict=False))


def _pictures(model: Clustering, colours: pd.Series | None) -> dict[str, Picture]:
    traced = "num_clusters", "log_joint", "concentration", "cluster_beta"
    return {
        "clusters.png": Picture(
            [partial(plots.cluster_features, model, color_by=colours)], (11, 5)
        ),
        "tree.png": Picture([partial(plots.cluster_tree, model)], (9, 7)),
        "traces.png": Picture([partial(plots.cluster_trace, model, name) for name in traced]),
    }
