import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcount as jc

ROOT = Path(__file__).parents[1]
LAYERS = ["numerics", "counts", "storage", "distributions", "processes", "partitions", "inference"]
LAYERS += ["theory", "classification", "topics", "clustering", "models", "io", "plots", "cli"]


def run(code, **options):
    command = [
        sys.executable,
        "-W",
        "error::UserWarning",
        "-W",
        "error::RuntimeWarning",
        "-c",
        code,
    ]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_public_names():
    assert set(jc.__all__) == {
        *("NBP", "GNBP", "BNBP", "RowPredictive", "distributions", "prepare"),
        *("fit", "gibbs_kernel", "Hyperpriors", "Posterior", "NaiveBayes", "Counts", "read_counts"),
        *("nbp_model", "gnbp_model", "bnbp_model", "Gibbs", "gibbs_fn", "ConvergenceWarning"),
        *("Checks", "compare_priors", "compare_features", "plots", "TextCounter"),
        *("GroupedPartition", "TopicModel", "Clustering", "save", "load", "read_batches"),
        *("score_batches", "spread_over"),
        *("UniformProcess", "ChineseRestaurantProcess", "GeneralizedNBPartition", "theory"),
    }
    assert set(jc.plots.__all__) == {
        *("matrix", "trace", "statistic", "frequencies", "row_sums"),
        *("discovery", "feature_differences", "confusion", "reliability"),
        *("topic_words", "topic_trace", "document_topics"),
        *("cluster_features", "cluster_trace", "evidence"),
    }
    assert set(jc.distributions.__all__) == {
        *("NegativeBinomial", "BetaNegativeBinomial", "GammaNegativeBinomial", "LogBeta"),
        *("Logarithmic", "LogLogarithmic", "Digamma"),
        *("ChineseRestaurantTable", "SumLogarithmic", "PoissonLogarithmic"),
    }
    assert set(jc.theory.__all__) == {
        *("num_clusters_pmf", "num_clusters_moments", "expected_cluster_sizes"),
        *("asymptotic_num_clusters", "asymptotic_cluster_sizes", "waiting_time_moments"),
        *("concentration_for", "log_partition_factor", "order_sensitivity"),
    }
    assert all(getattr(jc, name).__doc__ for name in jc.__all__)


def test_importing_changes_no_setting():
    code = "import jax; old = dict(jax.config.values); from jaxcount import *\n"
    code += "print([name for name in old if jax.config.values[name] != old[name]])"
    assert run(code).stdout == "[]\n"


def test_the_command_line_starts_without_jax():
    assert run("import sys, jaxcount.cli.app; print('jax' in sys.modules)").stdout == "False\n"


def test_imports_point_only_downwards():
    for height, layer in enumerate(LAYERS):
        for path in (ROOT / "jaxcount" / layer).glob("*.py"):
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            above = tuple(f"jaxcount.{name}" for name in LAYERS[height + 1 :])
            assert not [module for module in modules if module.startswith(above)], path


EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_in_the_docs_run(page, tmp_path):
    # In a process of their own, since they change global settings.
    run("\n".join(EXAMPLES[page]), cwd=tmp_path)
