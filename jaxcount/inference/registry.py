"""The processes by name."""

from jaxcount.arguments import choose
from jaxcount.inference.blocked.bnbp_gibbs import BNBPGibbs
from jaxcount.inference.blocked.gnbp_gibbs import GNBPGibbs
from jaxcount.inference.blocked.kernel import Kernel
from jaxcount.inference.blocked.nbp_gibbs import NBPGibbs
from jaxcount.inference.hyperpriors import Hyperpriors, resolve_hyperpriors

KERNELS: dict[str, Kernel] = {
    kernel.process.name: kernel for kernel in (NBPGibbs(), GNBPGibbs(), BNBPGibbs())
}


def resolve(process: str, hyperpriors: Hyperpriors | str) -> tuple[Kernel, Hyperpriors]:
    kernel = choose("process", process, KERNELS)
    return kernel, resolve_hyperpriors(hyperpriors, Hyperpriors(), kernel.published)
