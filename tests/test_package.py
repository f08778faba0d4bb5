import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcount as jc

ROOT = Path(__file__).parents[1]
LAYERS = [
    "loops",
    "numerics",
    "counts",
    "storage",
    "distributions",
    "processes",
    "partitions",
    "mcmc",
]
LAYERS += ["inference", "theory", "classification", "topics", "clustering", "sequences"]
LAYERS += ["effects", "models", "io", "plots", "reports", "cli"]


def run(code, **options):
    command = [
        sys.executable,
        "-W",
        "error::UserWarning",
        "-W",
        "error::RuntimeWarning",
        "-W",
        "ignore:Error reading persistent compilation cache entry",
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
        *("Checks", "compare_priors", "plots", "TextCounter"),
        *("GroupedPartition", "TopicModel", "Clustering", "save", "load", "read_batches"),
        *(
            "score_batches",
            "spread_over",
            "demo_counts",
            "annotate",
            "discovery",
            "Discovery",
            "compare_cluster_priors",
            "FeatureFilter",
            "ColumnCounter",
        ),
        *("UniformProcess", "ChineseRestaurantProcess", "GeneralizedNBPartition", "theory"),
        *("PartitionGibbs", "TruncatedProcess", "HiddenMarkovModel", "feature_effects"),
    }
    assert set(jc.plots.__all__) == {
        *("states", "transitions", "effects", "volcano", "feature_counts"),
        *("matrix", "trace", "statistic", "frequencies", "row_sums"),
        *("row_richness", "prevalence", "mean_variance"),
        *("discovery", "confusion", "reliability"),
        *("topic_words", "topic_trace", "document_topics"),
        *("cluster_features", "cluster_trace", "cluster_tree", "evidence"),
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


def test_the_reference_lists_them_all():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert sorted(re.findall(r"::: jaxcount\.(\w+)", text)) == sorted(jc.__all__)


def test_importing_changes_no_setting():
    code = "import jax; old = dict(jax.config.values); from jaxcount import *\n"
    code += "print([name for name in old if jax.config.values[name] != old[name]])"
    assert run(code).stdout == "[]\n"


def test_the_command_line_starts_without_jax():
    assert run("import sys, jaxcount.cli.app; print('jax' in sys.modules)").stdout == "False\n"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{start}{name.name}".split(".") for name in node.names)


def test_imports_point_only_downwards():
    package, loose = ROOT / "jaxcount", ["__version__", "extras", "arguments"]
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(LAYERS)
    for height, layer in enumerate(LAYERS):
        for path in (package / layer).rglob("*.py"):
            used = {"".join(name[1:2]) for name in imported_by(path) if name[0] == "jaxcount"}
            assert used <= {*LAYERS[: height + 1], *loose}, path
    for name in loose[1:]:
        assert "jaxcount" not in {parts[0] for parts in imported_by(package / f"{name}.py")}


EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch, float32):
    code = "\n".join(EXAMPLES[page])
    # A new process is slow to start. The README gets one, as does a page that changes a setting.
    if page == "README.md" or "numpyro.enable_x64" in code:
        run(code, cwd=tmp_path)
    else:
        monkeypatch.chdir(tmp_path)
        exec(compile(code, page, "exec"), {})


def test_no_folder_of_the_package_is_ignored():
    ignored = {line.strip("/") for line in (ROOT / ".gitignore").read_text().split()}
    assert not ignored & {path.parent.name for path in (ROOT / "jaxcount").rglob("*.py")}
