"""Distributions of one count, as NumPyro distributions."""

from jaxcount.distributions.log_beta import LogBeta
from jaxcount.distributions.logarithmic import Digamma, Logarithmic, LogLogarithmic
from jaxcount.distributions.negative_binomial import (
    BetaNegativeBinomial,
    GammaNegativeBinomial,
    NegativeBinomial,
)
from jaxcount.distributions.tables import ChineseRestaurantTable, PoissonLogarithmic, SumLogarithmic

__all__ = [
    "BetaNegativeBinomial",
    "ChineseRestaurantTable",
    "Digamma",
    "GammaNegativeBinomial",
    "LogBeta",
    "LogLogarithmic",
    "Logarithmic",
    "NegativeBinomial",
    "PoissonLogarithmic",
    "SumLogarithmic",
]
