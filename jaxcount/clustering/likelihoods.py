"""The chance of a document's tokens in a cluster. The tokens are taken in column order.

In the three-level model (Wallach et al., 2010), with the counts N brought up to date at each token,

    P0 = (N_w + β0/V) / (N + β0)
    P1 = (N_w|k + β1 P0) / (N_k + β1)
    P  = (N_w|d + β P1) / (N_d + β)

The βs are in the order corpus, cluster, document.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jaxcount.numerics.special import log_rising

LEVELS = ("corpus", "cluster", "document")
BETA_RANGE = (1e-3, 1e9)  # keeps a token's factor within float32


class Smoothing(NamedTuple):
    betas: Any
    num_words: Any


class Seen(NamedTuple):
    """N_w|k, N_k, N_w and N, just before an entry."""

    count: Any  # type: ignore[assignment]
    size: Any
    corpus_count: Any
    corpus_size: Any


class Likelihood(ABC):
    """An entry of count n has the factor ``first`` × (``second``)ₙ₋₁.

    An instance can be a static argument.
    """

    levels: ClassVar[tuple[str, ...]] = LEVELS
    by_token: ClassVar[bool] = False
    """Whether each token needs an entry of its own."""

    def amount(self, count: Any) -> Any:
        """What an entry adds to its cluster."""
        return count

    def passed(self, held: Any, amount: Any) -> Any:
        """What of that goes on to the corpus, if the cluster already holds so many."""
        return amount + 0 * held

    def passed_in_all(self, held: Any) -> Any:
        return held

    @abstractmethod
    def first(self, smoothing: Smoothing, seen: Seen, earlier: Any) -> Array:
        """``earlier`` is N_w|d."""

    @abstractmethod
    def second(self, smoothing: Smoothing, seen: Seen) -> Array: ...

    @abstractmethod
    def log_divisor(self, smoothing: Smoothing, size: Array, length: Array) -> Array:
        """Of a document with so many tokens, in a cluster of that N_k."""


class _ThreeLevels(Likelihood):
    def first(self, smoothing: Smoothing, seen: Seen, earlier: Any) -> Array:
        corpus, cluster, document = smoothing.betas
        total = seen.corpus_size + corpus
        above = seen.count * total + cluster * (seen.corpus_count + corpus / smoothing.num_words)
        return earlier + document * above / ((seen.size + cluster) * total)

    def second(self, smoothing: Smoothing, seen: Seen) -> Array:
        passed = self.passed(seen.count, 1)
        later = seen.count + 1, seen.size + 1, seen.corpus_count + passed, seen.corpus_size + passed
        return self.first(smoothing, Seen(*later), 1)

    def log_divisor(self, smoothing: Smoothing, size: Array, length: Array) -> Array:
        return log_rising(smoothing.betas[2], length)


class _Raw(_ThreeLevels):
    """Every level counts tokens."""

    by_token = True


class _Presence(_ThreeLevels):
    """A cluster and the corpus both count their documents that have a word."""

    def amount(self, count: Any) -> Any:
        return count.clip(max=1)


class _MinimalPath(_Presence):
    """The corpus counts only its clusters that have a word."""

    def passed(self, held: Any, amount: Any) -> Any:
        return (held == 0) * amount

    def passed_in_all(self, held: Any) -> Any:
        return held.clip(max=1)


class _Multinomial(Likelihood):
    """Each cluster has one law of words, from a symmetric Dirichlet prior of total β1."""

    levels = ("cluster",)

    def first(self, smoothing: Smoothing, seen: Seen, earlier: Any) -> Array:
        return seen.count + smoothing.betas[1] / smoothing.num_words

    def second(self, smoothing: Smoothing, seen: Seen) -> Array:
        return self.first(smoothing, seen, 0) + 1

    def log_divisor(self, smoothing: Smoothing, size: Array, length: Array) -> Array:
        return log_rising(size + smoothing.betas[1], length)


LIKELIHOODS: dict[str, Likelihood] = {
    "presence": _Presence(),
    "minimal-path": _MinimalPath(),
    "raw": _Raw(),
    "multinomial": _Multinomial(),
}
