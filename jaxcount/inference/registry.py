"""The processes by name."""

from jaxcount.inference.bnbp_gibbs import BNBPGibbs
from jaxcount.inference.gnbp_gibbs import GNBPGibbs
from jaxcount.inference.hyperpriors import Hyperpriors, resolve_hyperpriors
from jaxcount.inference.kernel import Kernel
from jaxcount.inference.nbp_gibbs import NBPGibbs
from jaxcount.options import choose

KERNELS: dict[str, Kernel] = {
    kernel.process.name: kernel for kernel in (NBPGibbs(), GNBPGibbs(), BNBPGibbs())
}


def resolve(process: str, hyperpriors: Hyperpriors | str) -> tuple[Kernel, Hyperpriors]:
    kernel = choose("process", process, KERNELS)
    return kernel, resolve_hyperpriors(hyperpriors, Hyperpriors(), kernel.published)
