"""A fourth process, written outside the package. Importing this file registers it.

There are finitely many columns, Poisson(γ/cˢ) of them, and each has a Gamma(s, c) weight. The
shape s is an extra global parameter. A count is Poisson, with the weight times the row's depth.
"""

import jax.numpy as jnp
from jax import random
from jax.scipy.special import gammaln
from numpyro.distributions import Gamma, constraints

from jaxcount.processes.hyperpriors import GlobalParameter
from jaxcount.processes.prior import MatrixPrior
from jaxcount.processes.process import Process
from jaxcount.processes.row_parameters import Dispersion


class FiniteGammaProcess(Process):
    name = "toy"
    extra_parameters = (
        GlobalParameter("weight_shape", constraints.positive, lambda _: Gamma(4, 4)),
    )
    row = Dispersion()

    def column_rate(self, rate, exposure):
        return rate**-self.weight_shape - (rate + exposure) ** -self.weight_shape

    def log_column(self, total, rate):
        s = self.weight_shape
        return gammaln(s + total) - gammaln(s) - (s + total) * jnp.log(rate)

    def log_cell(self, count, exposure):
        return count * jnp.log(exposure) - gammaln(count + 1)

    def first_hit(self, key, rate, exposure):
        time_key, weight_key = random.split(key)
        s = self.weight_shape
        passed = random.uniform(time_key, rate.shape) * self.column_rate(rate, exposure)
        time = (rate**-s - passed) ** (-1 / s) - rate
        return time, random.gamma(weight_key, s + 1, rate.shape) / (rate + time)

    def draw_weights(self, key, totals, rate):
        return (totals > 0) * random.gamma(key, totals + self.weight_shape) / rate

    def draw_counts(self, key, weights, exposure, remaining, started):
        return started + random.poisson(key, weights * remaining).astype(weights.dtype)


class FiniteGamma(MatrixPrior):
    _process = FiniteGammaProcess()
