"""How the loops are compiled: without the GIL, once for all shapes, and kept on disk.

A loop raises nothing, and as a rule allocates nothing. Its caller checks the input and passes in
the arrays that it fills. Arrays of indices are unsigned, which saves the test for a negative index.

Python calls a `loop`, and a loop calls `helper` functions. Numba would optimise each helper and
make machine code of it, and then do both again in every caller. Here a helper is only translated,
which shortens the first run on a machine. This module, `disk_cache` and `bridge` reach into Numba's
core, so `pyproject.toml` bounds its version.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from functools import cache, singledispatch
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import ModuleRef, create_new_module_pass_manager
from numba import types
from numba.core import compiler, cpu
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu import CPUContext
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from jaxcount.runtime.disk_cache import DiskCache

Function = Callable[..., Any]

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""For arithmetic on an unsigned index. In a loop, ``int`` would leave it unsigned."""


@cache
def _announce() -> None:
    logging.getLogger("jaxcount").info("Compiling. Later runs reuse the result.")


class _OptimisedOnce(JITCodeLibrary):
    """Numba would optimise each function alone and then the whole twice, to prune references."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout
        passes = create_new_module_pass_manager()
        builder = self._codegen._pass_builder()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Unoptimised(_OptimisedOnce):
    """Code that is only ever linked into a loop."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(compiler.Compiler):
    """It runs only if the loop is not in the cache."""

    def compile_extra(self, function: Function) -> compiler.CompileResult:
        _announce()
        self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        # Numba makes millions of objects, and each full collection would walk all of JAX's too.
        collects = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


# Without its runtime, Numba counts no references, which is quicker both to compile and to run.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    # Without its runtime, Numba counts no references, which is quicker both to compile and to run.
    "_nrt": False,
    # Rewrites serve expressions on whole arrays, which no loop has.
    "no_rewrites": True,
}


def loop(function: Function, *, allocates: bool = False) -> Any:
    """Compile a function that Python calls."""
    options = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    compiled = numba.njit(function, pipeline_class=_Compiler, **options)
    compiled._cache = DiskCache(function)
    return compiled


def c_function(function: Function) -> Any:
    """Compile a function from one 64-bit integer to another, for C code to call."""
    compiled: Any = CFunc(function, ((types.int64,), types.int64), {}, dict(_OPTIONS), _Compiler)
    compiled._cache = DiskCache(function)
    compiled.compile()
    return compiled


@cache
def _translated(
    function: Function,
    kinds: tuple[types.Type, ...],
    *,
    inlined: bool = False,
    allocates: bool = False,
    reordered: bool = False,
) -> compiler.CompileResult:
    """A helper as LLVM code for these types of arguments, neither optimised nor assembled."""
    flags = compiler.Flags()
    flags.no_rewrites = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = _OPTIONS["error_model"]
    flags.nrt = allocates
    flags.forceinline = inlined
    reordering = {"reassoc"} if reordered else set()
    flags.fastmath = cpu.FastMathOptions(_OPTIONS["fastmath"] | reordering)
    target_context = cpu_target.target_context
    library = _Unoptimised(target_context.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, target_context, function, kinds, None, flags, {}, library
    )


def _for_loops(function: Any, **settings: bool) -> Any:
    """Let loops call a function, with arguments by position. Python still gets the plain one.

    Numba needs two things to call it: a template that gives its result's type, and a lowering that
    emits the call. Both come from its translation.
    """

    def translated(kinds: Sequence[types.Type]) -> compiler.CompileResult:
        kinds = tuple(map(types.unliteral, kinds))
        version = function
        if hasattr(function, "dispatch"):  # It is `generic`.
            version = function.dispatch(kinds[0].instance_class)
        return _translated(version, kinds, **settings)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, kinds: Any, keywords: Any) -> Any:
            return translated(kinds).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        result = translated(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, result.signature, arguments)

    return function


def helper(function: Function) -> Any:
    """Let loops call a function. It is inlined, so that a loop round it can be vectorised."""
    return _for_loops(function, inlined=True)


def separate(function: Function) -> Any:
    """A `helper` that is long or seldom called, so that it need not be inlined."""
    return _for_loops(function)


def allocating(function: Function) -> Any:
    """A `separate` function that may allocate arrays."""
    return _for_loops(function, allocates=True)


def reduction(function: Function) -> Any:
    """A `helper` whose sums may be reordered, and so vectorised."""
    return _for_loops(function, inlined=True, reordered=True)


def generic(default: Function) -> Any:
    """A `helper` with a version for each class of its first argument, which is a named tuple.

    Versions are added as to ``functools.singledispatch``, and are chosen at compile time.
    """
    return helper(singledispatch(default))
