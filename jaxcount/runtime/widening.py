"""Evaluating a function of float32 parameters in float64, whatever JAX's global setting.

``jax.enable_x64`` holds only while a function is traced, and a caller's ``grad`` or ``vmap`` would
transform the result later, without it. So the function becomes one opaque operation, and each
transformation of that operation is another of the same kind, which is traced with the setting on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxcount.runtime.promotion import usual_promotion
from jaxcount.runtime.pytrees import from_numpy

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Unrounded:
    """A float64 array, and what it loses if JAX rounds it to float32 on its way to the device."""

    value: Array
    remainder: Array

    def restored(self) -> Array:
        if self.value.dtype == jnp.float64:
            return self.value
        return self.value.astype(jnp.float64) + self.remainder


def _is_unrounded(node: object) -> bool:
    return isinstance(node, _Unrounded)


def unrounded(tree: Tree) -> Tree:
    """A tree whose NumPy floats reach a `jit_in_float64` function with 48 bits, without x64."""

    def keep(leaf: object) -> object:
        if not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype != np.float64:
            return leaf
        with np.errstate(invalid="ignore", over="ignore"):
            remainder = np.nan_to_num(np.subtract(leaf, leaf.astype("f4")), posinf=0, neginf=0)
        return from_numpy(_Unrounded)(leaf, remainder.astype(np.float32))

    return jax.tree.map(keep, tree, is_leaf=_is_unrounded)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Seldom:
    """Arrays that only a rare branch reads, and which it passes through `widened` itself."""

    arrays: Any


def widened(tree: Tree) -> Tree:
    """The tree with its floats in float64."""

    def widen(leaf: Any) -> Any:
        if isinstance(leaf, Seldom):
            return leaf
        if _is_unrounded(leaf):
            return leaf.restored()
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf.astype(jnp.float64)
        return leaf

    return jax.tree.map(widen, tree, is_leaf=lambda node: isinstance(node, Seldom | _Unrounded))


@dataclass(frozen=True)
class _Program:
    """A function from arrays to a list of arrays. Equal programs share their compiled code."""

    function: Callable[..., list[Array]]
    settings: tuple[Any, ...]

    def __call__(self, *arrays: Array) -> list[Array]:
        return self.function(*self.settings, arrays)


def _evaluate(
    function: Callable[..., Array],
    static: tuple,
    structure: jax.tree_util.PyTreeDef,
    dtype: np.dtype,
    arrays: Sequence[Array],
) -> list[Array]:
    return [function(*static, *widened(structure.unflatten(arrays))).astype(dtype)]


@partial(jax.jit, static_argnums=0)
@usual_promotion
def _compiled(program: _Program, *arrays: Array) -> list[Array]:
    return program(*arrays)


def jit_in_float64(*, num_static: int = 0) -> Callable[[Function], Function]:
    """Compile a function so that it works in float64, and only its result is rounded.

    The first ``num_static`` arguments are static. The last holds the parameters, whose dtype the
    one resulting array takes. Derivatives of any order are worked out in float64 too.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def wrapped(*arguments: Any) -> Array:
            dtype = jnp.result_type(*jax.tree.leaves(arguments[-1]))
            dynamic = arguments[num_static:]
            is_wide = dtype == jnp.float64
            arrays, structure = jax.tree.flatten(dynamic if is_wide else unrounded(dynamic))
            # JAX remembers how it converted a NumPy array, even if x64 has changed since.
            arrays = [x.view() if isinstance(x, np.ndarray) else x for x in arrays]
            program = _Program(_evaluate, (function, arguments[:num_static], structure, dtype))
            if is_wide:
                return _compiled(program, *arrays)[0]
            return _in_float64.bind(*arrays, program=program)[0]

        return wrapped  # type: ignore[return-value]

    return decorate


# The operation, with its rules for evaluation, lowering, derivatives, transposition and batching.
_in_float64 = Primitive("in_float64")
_in_float64.multiple_results = True


@_in_float64.def_impl
def _run(*arrays: Array, program: _Program) -> list[Array]:
    with jax.enable_x64(True):
        return _compiled(program, *arrays)


@_in_float64.def_abstract_eval
def _types(*types: Any, program: _Program) -> Any:
    return jax.make_jaxpr(partial(_run, program=program))(*types).out_avals


def _lower(context: mlir.LoweringRuleContext, *arrays: object, program: _Program) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(partial(_compiled, program))(context, *arrays)


def _of_some(
    program: _Program, chosen: tuple[bool, ...], others: Sequence[Array]
) -> Callable[..., list[Array]]:
    """The program as a function of the chosen arguments, given the others in their order."""

    def function(*some: Array) -> list[Array]:
        sources = {True: iter(some), False: iter(others)}
        return program(*(next(sources[is_chosen]) for is_chosen in chosen))

    return function


def _selected(arrays: Sequence[Tree], chosen: tuple[bool, ...], wanted: bool) -> list[Tree]:
    return [array for array, is_chosen in zip(arrays, chosen, strict=True) if is_chosen == wanted]


def _tangents(program: _Program, moving: tuple[bool, ...], arrays: Sequence[Array]) -> list[Array]:
    """``arrays`` holds the program's arguments, and then the tangents of the moving ones."""
    primals = arrays[: len(moving)]
    function = _of_some(program, moving, _selected(primals, moving, False))
    _, tangents = jax.jvp(function, _selected(primals, moving, True), list(arrays[len(moving) :]))
    return tangents


def _differentiate(primals: Any, tangents: Any, *, program: _Program) -> Any:
    moving = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    linear = _Program(_tangents, (program, moving))
    values = _in_float64.bind(*primals, program=program)
    return values, _in_float64.bind(*primals, *_selected(tangents, moving, True), program=linear)


def _cotangents(
    program: _Program, linear: tuple[bool, ...], types: tuple, arrays: Sequence[Array]
) -> list[Array]:
    """``arrays`` holds the program's other arguments, and then the cotangents of its results."""
    num_others = linear.count(False)
    function = _of_some(program, linear, arrays[:num_others])
    # The function is linear, so its derivative is the same at any point.
    _, pull_back = jax.vjp(function, *map(ad.zeros_like_aval, types))
    return list(pull_back(list(arrays[num_others:])))


def _transpose(cotangents: Any, *arrays: Any, program: _Program) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, arrays))
    types = tuple(array.aval for array in _selected(arrays, linear, True))
    given = *_selected(arrays, linear, False), *map(ad.instantiate_zeros, cotangents)
    found = iter(_in_float64.bind(*given, program=_Program(_cotangents, (program, linear, types))))
    return [next(found) if is_linear else None for is_linear in linear]


def _mapped(
    program: _Program, axes: tuple[int | None, ...], arrays: Sequence[Array]
) -> list[Array]:
    return jax.vmap(program, axes)(*arrays)


def _batch(_: Any, arrays: Any, axes: Any, *, program: _Program) -> Any:
    if all(axis is None for axis in axes):
        results = _in_float64.bind(*arrays, program=program)
        return results, [None] * len(results)
    results = _in_float64.bind(*arrays, program=_Program(_mapped, (program, tuple(axes))))
    return results, [0] * len(results)


mlir.register_lowering(_in_float64, _lower)
ad.primitive_jvps[_in_float64] = _differentiate
ad.primitive_transposes[_in_float64] = _transpose
batching.fancy_primitive_batchers[_in_float64] = _batch
