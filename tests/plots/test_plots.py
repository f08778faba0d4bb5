import io
import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from support.posteriors import fixed
from support.processes import COUNTS

import jaxcount as jc


def drawn(plot, *arguments, **options):
    ax = Figure().add_subplot()
    assert plot(*arguments, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return ax


def test_matrix_orders_columns_and_pools_a_vast_one():
    image = drawn(jc.plots.matrix, [[0, 0, 5], [2, 0, 1]]).images[0].get_array()
    assert image.filled(0).tolist() == [[5, 0], [1, 2]]
    vast = sparse.diags_array(np.arange(1.0, 100_001))
    image = drawn(jc.plots.matrix, vast).images[0].get_array()
    assert (image.shape, image.max()) == ((200, 400), 100_000)


def test_the_discovery_curve_is_the_mean_over_orders_and_then_the_forecast():
    result = jc.discovery(COUNTS)
    observed, forecast = drawn(jc.plots.discovery, result, 4).lines
    orders = [np.cumsum(rows, 0).astype(bool).sum(1) for rows in itertools.permutations(COUNTS)]
    np.testing.assert_allclose(observed.get_ydata(), np.mean(orders, 0), atol=1e-12)
    np.testing.assert_allclose(forecast.get_ydata()[1:], 5 + result.forecast(4)["mean"])
    assert drawn(jc.plots.discovery, result).lines[1].get_xdata()[-1] == 2 * len(COUNTS)
    with pytest.raises(TypeError, match=r"jaxcount.discovery\(counts\).* not a Posterior"):
        jc.plots.discovery(fixed("nbp"), 4)


@pytest.mark.parametrize("counts", [COUNTS, 0 * COUNTS])
def test_checks_show_what_was_observed(counts):
    checks = fixed("nbp", counts=counts).check(20)
    assert drawn(jc.plots.statistic, checks, "total").lines[0].get_xdata()[0] == counts.sum()
    assert drawn(jc.plots.frequencies, checks).lines[0].get_ydata().sum() == counts.any(0).sum()
    assert drawn(jc.plots.row_sums, checks).lines[0].get_ydata().tolist() == sorted(counts.sum(1))
    richness = drawn(jc.plots.row_richness, checks).lines[0].get_ydata()
    assert richness.tolist() == sorted((counts > 0).sum(1))
    shares = drawn(jc.plots.prevalence, checks).lines[0].get_ydata()
    np.testing.assert_array_equal(shares, checks.prevalence.loc["observed"])
    means, variances = drawn(jc.plots.mean_variance, checks).lines[0].get_data()
    np.testing.assert_allclose(variances / means, checks.variance_ratios.loc["observed"])
    assert drawn(jc.plots.matrix, counts).images[0].get_array().count() == (counts > 0).sum()


def test_traces():
    posterior = fixed("bnbp", (1.0, 2.0), (3.0, 4.0))
    assert drawn(jc.plots.trace, posterior).lines[0].get_ydata().tolist() == [1, 2]
    assert "mean over rows" in drawn(jc.plots.trace, posterior, "dispersion").get_ylabel()
    with pytest.raises(ValueError, match="name must be one of 'mass'"):
        jc.plots.trace(posterior, "probs")


def test_feature_names_stay_text():
    names = [r"$\nonsense{$", "b"]
    columns = {"log2_fold_change": [1, 2], "lower": [0, 1], "upper": [2, 3], "statistic": [1, 2]}
    table = pd.DataFrame(columns, names).assign(contrast="b vs a", q_value=0.01)
    labels = drawn(jc.plots.effects, table).get_yticklabels()
    assert [label.get_text() for label in labels] == names


def test_confusion_shows_shares_of_each_true_class_and_keeps_names_as_text():
    odd = r"$\nonsense{$"
    ax = drawn(jc.plots.confusion, [odd, odd, odd, odd, "b"], [odd, odd, odd, "c", "b"])
    assert ax.images[0].get_array().tolist() == [[0.75, 0, 0.25], [0, 1, 0], [0, 0, 0]]
    assert [label.get_text() for label in ax.get_yticklabels()] == [odd, "b", "c"]
    assert [text.get_text() for text in ax.texts] == ["3", "1", "1"]
    many = np.arange(50_000)
    np.testing.assert_array_equal(
        drawn(jc.plots.confusion, many, many).images[0].get_array(), np.eye(400)
    )


def test_reliability_bins_the_largest_probability():
    probabilities = [[0.6, 0.4], [0.3, 0.7], [1, 0], [0.1, 0.9], [0.8, 0.2]]
    ax = drawn(jc.plots.reliability, list("aaaba"), list("ababa"), probabilities, num_bins=4)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.65, 0.5], [0.9, 1]])
    assert ax.lines[1].get_label() == "mean gap 0.120"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1], [0.5]), r"labels \(2,\), predictions \(1,\)"),
        (([1], [1], [np.nan]), "Row 0 of confidence is missing"),
        (([1], ["1"], [1]), "holds text, and the other numbers"),
        (([1], [1], [-3]), "from 0 to 1"),
    ],
)
def test_reliability_refuses_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        jc.plots.reliability(*arguments)
