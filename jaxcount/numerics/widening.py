"""Evaluating a float32 function in float64, whatever JAX's global setting.

``jax.enable_x64`` holds only while a function is first traced. So no transformation is let inside:
batches are passed whole, and derivatives are further functions of the same kind.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxcount.numerics.promotion import usual_promotion

Elementwise = Callable[..., Array]


def _slope(function: Elementwise, which: int, *arguments: Array) -> Array:
    def of_one(x: Array) -> Array:
        return function(*arguments[:which], x, *arguments[which + 1 :])

    return jax.jvp(of_one, (arguments[which],), (jnp.ones_like(arguments[which]),))[1]


def in_float64(function: Elementwise, *arguments: Array) -> Array:
    """An elementwise function of arrays of one shape, with only its result rounded to float32."""

    @jax.custom_batching.custom_vmap
    @usual_promotion
    def run(*arguments: Array) -> Array:
        def rounded(*arguments: Array) -> Array:
            return function(*(x.astype(jnp.float64) for x in arguments)).astype(jnp.float32)

        with jax.enable_x64(True):
            return jax.jit(rounded)(*arguments)

    @run.def_vmap
    def _(size: int, batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
        pairs = zip(arguments, batched, strict=True)
        wholes = (x if yes else jnp.broadcast_to(x, (size, *x.shape)) for x, yes in pairs)
        return in_float64(function, *wholes), True

    def differentiate(primals: Any, tangents: Any) -> tuple[Array, Array]:
        value = in_float64(function, *primals)
        terms = (
            in_float64(partial(_slope, function, which), *primals) * tangent
            for which, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero)
        )
        return value, sum(terms, jnp.zeros_like(value))

    differentiable = jax.custom_jvp(lambda *arguments: run(*arguments))
    differentiable.defjvp(differentiate, symbolic_zeros=True)
    return differentiable(*arguments)
