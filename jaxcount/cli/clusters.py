"""Fitting a clustering and reporting on it, for `cluster`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from jaxcount import plots
from jaxcount.cli.documents import Documents, with_row_names
from jaxcount.cli.outputs import Outputs
from jaxcount.cli.pictures import save_picture
from jaxcount.cli.runtime import print_table, progress_bar, say
from jaxcount.clustering.evidence import Estimate
from jaxcount.clustering.parameters import FAMILIES
from jaxcount.counts.table import Counts
from jaxcount.models.clustering import Clustering
from jaxcount.options import whole_number
from jaxcount.partitions.labels import renumbered

TABLES = ("clusters.csv", "rows.csv", "trace.csv", "merges.csv", "priors.csv")
_MOST_SET_ASIDE = 500

Scores = dict[str, tuple[Clustering, Estimate]]


def _fitted(counts: Counts, settings: dict[str, Any], checkpoint: Path | None) -> Clustering:
    with progress_bar(f"Sampling: {settings['prior']}") as progress:
        return Clustering(**settings).fit(counts, progress=progress, checkpoint=checkpoint)


def _split(counts: Counts, size: int, seed: int, *, shuffle: bool) -> tuple[Counts, Counts]:
    """The others, and so many rows: any or, if their order matters, the last."""
    order = (
        np.random.default_rng(seed).permutation(len(counts)) if shuffle else np.arange(len(counts))
    )
    return counts[np.sort(order[:-size])], counts[np.sort(order[-size:])]


def _score(
    model: Clustering,
    counts: Counts,
    heldout: Counts | None,
    priors: list[str],
    settings: Any,
    outputs: Outputs,
) -> Scores:
    seed, scores, ready = settings["random_state"], {}, {model.prior: model.cut(None)}
    settings = settings | {"n_clusters": None, "likelihood": model.likelihood_}
    if heldout is None:
        size = min(len(counts) // 5, _MOST_SET_ASIDE)
        say(
            f"Comparing the priors on {size:,} of the {len(counts):,} rows, after fits to the "
            "others."
        )
        (counts, heldout), ready = _split(counts, size, seed, shuffle=model.shuffle), {}
    for prior in priors:
        # A fixed value means something else under another prior.
        own = {} if prior == model.prior else {"concentration": "infer", "discount": "infer"}
        fit = ready.get(prior) or _fitted(
            counts, settings | own | {"prior": prior}, outputs.checkpoint_for(prior)
        )
        with progress_bar(f"Scoring: {prior}") as progress:
            scores[prior] = fit, fit.log_evidence(heldout, random_state=seed, progress=progress)
    return scores


def _agreement(model: Clustering, counts: Counts) -> dict[str, float]:
    if counts.labels is None:
        return {}
    if not (known := pd.notna(counts.labels)).any():
        return {}
    pair = renumbered(counts.labels[known]), model.labels_[known]
    return {
        "adjusted_rand_index": adjusted_rand_score(*pair),
        "normalised_mutual_information": normalized_mutual_info_score(*pair),
    }


def _joined(names: list[Any]) -> str:
    return ", ".join(map(str, names))


def _clusters(model: Clustering, counts: Counts, top: int) -> pd.DataFrame:
    """A line for each. With labels, it has the commonest one and that label's share of its rows."""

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
        commonest = {cluster: (label, n) for (cluster, label), n in reversed(sizes.most_common())}
        labels, numbers = zip(*(commonest.get(x, (None, 0)) for x in table.cluster), strict=True)
        table["main_label"], table["main_label_share"] = (
            np.array(labels, object),
            numbers / table.rows,
        )
    return table


def find_clusters(
    documents: Documents,
    *,
    compare: bool,
    set_aside: int | None,
    sample: int | None,
    top: int,
    show: int,
    outputs: Outputs,
    **settings: Any,
) -> None:
    counts, heldout = documents.prepared.counts, documents.heldout
    if counts.row_names is None:
        counts = replace(counts, row_names=pd.RangeIndex(len(counts)))
    if sample is not None:
        whole_number("--sample", sample, minimum=1, maximum=len(counts))
        counts = _split(counts, sample, settings["random_state"], shuffle=True)[1]
    if set_aside is not None:
        if heldout is not None:
            raise ValueError("Give either --heldout or --set-aside.")
        whole_number("--set-aside", set_aside, minimum=1, maximum=len(counts) - 1)
        counts, heldout = _split(
            counts, set_aside, settings["random_state"], shuffle=settings["shuffle"]
        )
    if compare and heldout is None and len(counts) < 5:
        raise ValueError("--compare sets a fifth of the rows aside, so needs five, or --heldout.")
    model, scores = _fitted(counts, settings, outputs.checkpoint_for("fit")), {}
    outputs.keep(documents.prepared.remembered_by(model))
    documents.write_annotated(model)
    clusters = _clusters(model, counts, top)
    if outputs.output is not None:
        lists = clusters.columns.intersection(["features", "descriptions"])
        joined = clusters.assign(**{name: clusters[name].map(_joined) for name in lists})
        rows = pd.DataFrame({"cluster": model.labels_, "uncertainty": model.uncertainty_})
        tables = joined, with_row_names(rows, counts), model.trace_, model.hierarchy_.reset_index()
        outputs.write(dict(zip(TABLES, tables, strict=False)))
    if not outputs.as_json:
        _print(model, clusters.head(show), _agreement(model, counts))
    if compare or heldout is not None:
        scores = _score(
            model, counts, heldout, [*FAMILIES] if compare else [model.prior], settings, outputs
        )
    priors = pd.DataFrame(
        [(k, fit.n_clusters_, float(x), x.standard_error) for k, (fit, x) in scores.items()],
        columns=["prior", "clusters", "log_evidence", "standard_error"],
    )
    if scores:
        outputs.write({TABLES[-1]: priors})
    result = {"settings": settings, "num_clusters": model.n_clusters_}
    result |= {
        "parameters": model.parameters_,
        "betas": model.betas_,
        "likelihood": model.likelihood_,
    }
    result |= {"clusters": clusters.to_dict("records"), "priors": priors.to_dict("records")}
    outputs.report(result | {"labels": model.labels_.tolist(), **_agreement(model, counts)})
    if scores and not outputs.as_json:
        typer.echo("\nHeld-out log probability, with its Monte Carlo error. Higher is better.")
        for prior, number, value, error in priors.itertuples(index=False):
            typer.echo(f"  {prior:12}{value:,.1f} ± {error:.1f}, with {number} clusters")
    if outputs.pictures is not None:
        _draw(outputs.pictures, model, scores, documents.colours(counts))


def _print(model: Clustering, clusters: pd.DataFrame, agreement: dict[str, float]) -> None:
    names = clusters.get("descriptions", clusters.features).map(_joined)
    columns = {"cluster": clusters.cluster, "rows": clusters.rows.map("{:,}".format)}
    columns |= {"unsure": clusters.uncertainty.map("{:.0%}".format), "top features": names}
    print_table(list(columns), zip(*columns.values(), strict=True), words=3)
    if rest := model.cluster_sizes_[len(clusters) :].tolist():
        typer.echo(f"{len(rest)} more hold {sum(rest):,} rows: see --show.")
    if "main_label" in clusters:
        typer.echo()
        known = clusters[clusters.main_label_share > 0].itertuples()
        lines = ((x.cluster, f"{x.main_label_share:.0%}", x.main_label) for x in known)
        print_table(["cluster", "share", "main label"], lines, words=2)
    low, high = model.trace_.num_clusters[~model.trace_.warmup].agg(["min", "max"])
    joint = "and from" if model.n_clusters is None else "as asked. There were from"
    typer.echo(f"\nClusters: {model.n_clusters_}, {joint} {low} to {high} in single draws.")
    if agreement:
        found = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in agreement.items())
        typer.echo(f"Against the labels: {', '.join(found).replace('rand', 'Rand')}.")


def _draw(folder: Path, model: Clustering, scores: Scores, colours: Any) -> None:
    save_picture(
        folder / "clusters.png",
        lambda ax: plots.cluster_features(model, color_by=colours, ax=ax),
        size=(11, 5),
    )
    save_picture(folder / "tree.png", lambda ax: plots.cluster_tree(model, ax=ax), size=(9, 7))
    names = "num_clusters", "log_joint", "concentration", "cluster_beta"
    traces = (lambda ax, name=name: plots.cluster_trace(model, name, ax=ax) for name in names)
    save_picture(folder / "traces.png", *traces)
    if len(scores) > 1:
        estimates = {prior: estimate for prior, (_, estimate) in scores.items()}
        save_picture(folder / "priors.png", lambda ax: plots.evidence(estimates, ax=ax))
