import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcount as jc

ROOT = Path(__file__).parents[1]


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
        *("MarkedGNBP", "mgnbp_model", "power", "diversity"),
    }
    assert set(jc.plots.__all__) == {
        *("states", "transitions", "effects", "volcano", "feature_counts", "power"),
        *("matrix", "trace", "statistic", "frequencies", "row_sums"),
        *("row_richness", "prevalence", "mean_variance"),
        *("discovery", "diversity", "confusion", "reliability"),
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


def test_a_prior_needs_no_numba():
    code = "import sys, jaxcount as jc\n"
    code += "jc.NBP(2.0, 1.0, 2), jc.BNBP(2.0, 1.0, [1.0, 2.0])\n"
    code += "jc.GNBP(2.0, 1.0, [0.3, 0.5]).log_prob([[1, 0], [2, 3]])\n"
    assert run(code + "print('numba' in sys.modules)").stdout == "False\n"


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
