"""Draw the README's picture of the three priors, on one colour scale."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import jaxcount as jc

ROWS = 24
PRIORS = {
    "NBP: Poisson counts": jc.NBP(7.0, 0.6, num_rows=ROWS),
    "GNBP: overdispersed counts": jc.GNBP(9.0, 1.2, probs=np.full(ROWS, 0.7)),
    "BNBP: heavy-tailed counts": jc.BNBP(9.0, 1.5, dispersion=np.ones(ROWS)),
}

if __name__ == "__main__":
    figure = Figure((11, 2.9), layout="constrained")
    draws = [prior.sample(jax.random.key(1)) for prior in PRIORS.values()]
    axes = figure.subplots(1, 3, sharey=True)
    scale = LogNorm(0.3, max(x.max() for x in draws))
    for ax, title, counts in zip(axes, PRIORS, draws, strict=True):
        (image,) = jc.plots.matrix(counts, ax=ax).images
        image.colorbar.remove()
        image.set_norm(scale)
        ax.set_title(title)
        ax.label_outer()
    bar = figure.colorbar(image, ax=axes, label="count (white is 0)", format="%g", pad=0.01)
    bar.set_ticks([x for x in (1, 3, 10, 30, 100, 300) if x <= scale.vmax])
    bar.ax.set_ylim(bottom=0.9)
    bar.minorticks_off()
    figure.savefig(Path(__file__).parents[1] / "docs/pictures/priors.png", dpi=110)
