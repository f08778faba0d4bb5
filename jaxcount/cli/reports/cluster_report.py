"""The report of `cluster`: the clusters, their agreement with labels, and any held-out scores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from jaxcount import plots
from jaxcount.arguments import whole_number
from jaxcount.cli.commands.cluster import ClusterOptions
from jaxcount.cli.launch import require_one_process
from jaxcount.cli.reports.anndata_copy import annotated_copy, check_copyable
from jaxcount.cli.reports.inputs import Dataset, Reader, row_names_of, with_row_names
from jaxcount.cli.reports.report import (
    Line,
    Listing,
    Monitor,
    Picture,
    Report,
    joined,
    with_lists_joined,
    without_gaps,
)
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
PICTURES = ("clusters.png", "tree.png", "traces.png", "priors.png")


def _rows_to_use(options: ClusterOptions, dataset: Dataset) -> tuple[Counts, Counts | None]:
    """The rows to cluster, and any to score. Rows that have no names keep their numbers."""
    counts = dataset.training.counts
    counts = replace(counts, row_names=row_names_of(counts))
    heldout = dataset.heldout
    seed = options.settings.seed
    if options.sample is not None:
        whole_number("--sample", options.sample, minimum=1, maximum=len(counts))
        _, counts = split_rows(counts, options.sample, seed, shuffle=True)
    if options.set_aside is not None:
        if heldout is not None:
            raise ValueError("Give either --heldout or --set-aside.")
        whole_number("--set-aside", options.set_aside, minimum=1, maximum=len(counts) - 1)
        shuffle = options.settings.shuffle
        counts, heldout = split_rows(counts, options.set_aside, seed, shuffle=shuffle)
    if options.compare and heldout is None and len(counts) < FEWEST_ROWS:
        raise ValueError("--compare sets a fifth of the rows aside, so needs five, or --heldout.")
    return counts, heldout


def cluster_reports(options: ClusterOptions, monitor: Monitor) -> Iterator[Report]:
    """Cluster the rows, and report the clusters."""
    require_one_process("cluster")
    settings = options.settings.keywords()
    dataset = Reader.of(options.files, options.features).dataset(
        options.data,
        monitor,
        labels=options.labels,
        heldout=options.heldout,
        color_by=options.color_by,
    )
    check_copyable(options.annotate, options.data, dataset.table)
    counts, heldout = _rows_to_use(options, dataset)

    model = Clustering(**settings)
    with monitor.progress(f"Sampling: {model.prior}") as progress:
        model.fit(counts, progress=progress, checkpoint=monitor.checkpoint("fit"))
    add = partial(add_results, model=model, rows=dataset.table.counts)
    yield Report(
        model=dataset.training.remembered_by(model),
        files=annotated_copy(options.annotate, dataset.path, dataset.table, add),
    )

    clusters = _clusters(model, counts, options.top)
    agreement = _agreement(model, counts)
    num_fine = model.cut(None).n_clusters_
    yield Report(
        text=_text(model, clusters.head(options.show), num_fine, agreement),
        result={
            "settings": settings,
            "num_clusters": model.n_clusters_,
            "num_fine_clusters": num_fine,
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
    if options.compare or heldout is not None:
        priors = list(FAMILIES) if options.compare else [model.prior]
        yield _held_out_report(model, counts, heldout, priors, monitor)


def _held_out_report(
    model: Clustering, counts: Counts, heldout: Counts | None, priors: list[str], monitor: Monitor
) -> Report:
    """Score held-out rows under each prior. If none were given, some are set aside first."""
    fitted: Clustering | None = model
    if heldout is None:
        fitted = None  # The model has seen the rows that are set aside.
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
    pictures = {}
    if len(scores) > 1:
        evidence = {prior: score.evidence for prior, score in scores.items()}
        pictures["priors.png"] = Picture([partial(plots.evidence, evidence)])
    title = "Held-out log probability, with its Monte Carlo error. Higher is better."
    return Report(
        text=["", title, *lines],
        result={"priors": table.to_dict("records")},
        tables=lambda: {"priors.csv": table},
        pictures=pictures,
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
    table = pd.DataFrame(
        {
            "cluster": range(model.n_clusters_),
            "rows": model.cluster_sizes_,
            "uncertainty": np.bincount(model.labels_, model.uncertainty_) / model.cluster_sizes_,
            "features": without_gaps(model.top_features(top)),
        }
    )
    if model.descriptions_ is not None:
        table["descriptions"] = without_gaps(model.top_features(top, names=model.descriptions_))
    if counts.labels is not None:
        pairs = zip(model.labels_.tolist(), counts.labels.tolist(), strict=True)
        sizes = Counter((cluster, label) for cluster, label in pairs if label is not None)
        main_labels = np.full(len(table), None)
        main_sizes = np.zeros(len(table), int)
        for (cluster, label), size in sizes.most_common():
            if not main_sizes[cluster]:
                main_labels[cluster] = label
                main_sizes[cluster] = size
        table["main_label"] = main_labels
        table["main_label_share"] = main_sizes / table.rows
    return table


def _text(
    model: Clustering, clusters: pd.DataFrame, num_fine: int, agreement: dict[str, float]
) -> list[Line]:
    columns = {
        "cluster": clusters.cluster,
        "rows": clusters.rows.map("{:,}".format),
        "unsure": clusters.uncertainty.map("{:.0%}".format),
        "top features": clusters.get("descriptions", clusters.features).map(joined),
    }
    cells = list(zip(*columns.values(), strict=True))
    text: list[Line] = [Listing(list(columns), cells, text_column=3)]
    rest = model.cluster_sizes_[len(clusters) :].tolist()
    if rest:
        text.append(f"{len(rest)} more hold {sum(rest):,} rows: see --show.")
    if "main_label" in clusters:
        known = clusters[clusters.main_label_share > 0].itertuples()
        rows = [(x.cluster, f"{x.main_label_share:.0%}", x.main_label) for x in known]
        text += ["", Listing(["cluster", "share", "main label"], rows, text_column=2)]
    low, high = model.trace_.num_clusters[~model.trace_.warmup].agg(["min", "max"])
    summary = f"Clusters: {model.n_clusters_}"
    if isinstance(model.n_clusters, int):
        summary += ", as asked"
    if model.n_clusters_ != num_fine:
        summary += f". With --n-clusters fine there are {num_fine}"
    text += ["", f"{summary}, and from {low} to {high} in single draws."]
    if agreement:
        found = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in agreement.items())
        text.append(f"Against the labels: {joined(found).replace('rand', 'Rand')}.")
    return text


def _tables(model: Clustering, clusters: pd.DataFrame, counts: Counts) -> dict[str, pd.DataFrame]:
    rows = pd.DataFrame({"cluster": model.labels_, "uncertainty": model.uncertainty_})
    return {
        "clusters.csv": with_lists_joined(clusters, ["features", "descriptions"]),
        "rows.csv": with_row_names(rows, counts),
        "trace.csv": model.trace_,
        "merges.csv": model.hierarchy_.reset_index(),
    }


def _pictures(model: Clustering, colours: pd.Series | None) -> dict[str, Picture]:
    traced = "num_clusters", "log_joint", "concentration", "cluster_beta"
    return {
        "clusters.png": Picture(
            [partial(plots.cluster_features, model, color_by=colours)], (11, 5)
        ),
        "tree.png": Picture([partial(plots.cluster_tree, model)], (9, 7)),
        "traces.png": Picture([partial(plots.cluster_trace, model, name) for name in traced]),
    }
