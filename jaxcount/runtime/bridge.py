"""A compiled loop as one operation of a JAX program, under ``jit``, ``scan`` and ``vmap``.

On a CPU, XLA calls the loop through its foreign function interface, with no Python in between.
The handler reads XLA's structures itself, so it is used only if the header that came with JAX is
one that we have tested. With any other, the program calls back to Python, which runs the same loop.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from threading import Lock
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike
from llvmlite import ir
from numba import types
from numba.core.cpu import CPUContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from jaxcount.runtime.compiling import Function, c_function, loop
from jaxcount.runtime.devices import cpu_device
from jaxcount.runtime.placement import on_cpu
from jaxcount.runtime.vectors import Intrinsic

# The leading fields of each structure that is read, with "*" for any pointer. A field takes one
# 8-byte word, unless it is a structure itself or one of the two 4-byte versions.
_START = "size_t struct_size; * extension_start;"
_FIELDS = {
    "CallFrame": f"{_START} * api; * ctx; ExecutionStage stage; Args args; Rets rets;",
    "Args": f"{_START} int64_t size; * types; * args; }}",
    "Rets": f"{_START} int64_t size; * types; * rets; }}",
    "Buffer": f"{_START} DataType dtype; * data; int64_t rank; * dims;",
    "Extension_Base": "size_t struct_size; Extension_Type type; * next; }",
    "Metadata_Extension": "Extension_Base extension_base; * metadata;",
    "Metadata": "size_t struct_size; Api_Version api_version;",
    "Api_Version": f"{_START} int major_version; int minor_version;",
}
_OLDEST_TESTED = (0, 3)  # the version in JAX 0.10
_NEWEST_TESTED = (0, 6)  # and in JAX 0.12

# The index of each field that is read, in words from the start of its structure.
_EXTENSION = 1  # of a call frame, as are the next two
_ARGUMENTS = 9
_RESULTS = 14
_DATA = 3  # of a buffer, as is the next
_DIMENSIONS = 5
_TYPE = 1  # of an extension, as is the next
_METADATA = 3
_VERSIONS = 3  # of the metadata

_METADATA_QUERY = 1  # the type of an extension that asks for it

_registering = Lock()


def api_version(header: str) -> tuple[int, ...] | None:
    """The version in XLA's ``c_api.h``, or None if the handler is not known to suit that header."""
    header = re.sub(r"//.*", "", header)
    version = tuple(map(int, re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", header)))
    # Later versions have another name for one structure.
    header = header.replace("XLA_FFI_InternalExtension_Type", "XLA_FFI_Extension_Type")
    header = header.replace("InternalExtension", "Extension_Base").replace("XLA_FFI_", "")
    header = re.sub(r"(const |struct )?\w+\*+", "*", " ".join(header.split()))
    is_known = all(f"struct {name} {{ {fields}" in header for name, fields in _FIELDS.items())
    return version if is_known and _OLDEST_TESTED <= version <= _NEWEST_TESTED else None


@cache
def _installed_version() -> tuple[int, ...] | None:
    path = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    return api_version(path.read_text("utf-8")) if path.exists() else None


def _pointer(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(address, address.type.as_pointer()), [index])


@intrinsic
def _word(context: Context, address: types.Type, index: types.Type) -> Intrinsic:
    """The 8-byte word at this index from an address."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        return builder.load(_pointer(builder, *arguments))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _set_word(
    context: Context, address: types.Type, index: types.Type, value: types.Type
) -> Intrinsic:
    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        builder.store(arguments[2], _pointer(builder, *arguments[:2]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


def _buffer_reader(dtypes: Sequence[np.dtype]) -> Any:
    """A function from the address of a list of XLA's flat buffers to a tuple of arrays."""
    kinds = [types.Array(numba.from_dtype(dtype), 1, "C") for dtype in dtypes]

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        integer = context.get_value_type(types.int64)

        def word(address: ir.Value, index: int) -> ir.Value:
            return builder.load(_pointer(builder, address, integer(index)))

        arrays = []
        for index, kind in enumerate(kinds):
            buffer = word(arguments[0], index)
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(word(buffer, _DATA), array.data.type)
            shape = [word(word(buffer, _DIMENSIONS), 0)]
            step = integer(dtypes[index].itemsize)
            context.populate_array(
                array, data=data, shape=shape, strides=[step], itemsize=step, meminfo=None
            )
            arrays.append(array._getvalue())
        return context.make_tuple(builder, signature.return_type, arrays)

    return intrinsic(lambda context, address: (types.Tuple(kinds)(types.int64), generate))


# Each handler is a copy of `_handle` with its own values of these. Numba cannot cache a closure.
_body: Any = None
_read_arguments: Any = None
_read_results: Any = None
_version = (0, 0)


def _handle(frame: int) -> int:
    """What XLA calls, with the address of its call frame. It returns no error, which is 0."""
    extension = _word(frame, _EXTENSION)
    # XLA's first call only asks which version of its interface the handler speaks.
    if extension and _word(extension, _TYPE) & 0xFFFFFFFF == _METADATA_QUERY:
        _set_word(_word(extension, _METADATA), _VERSIONS, _version[0] | _version[1] << 32)
    else:
        arguments = _read_arguments(_word(frame, _ARGUMENTS))
        _body(*(arguments + _read_results(_word(frame, _RESULTS))))
    return 0


@cache
def _registered(
    body: Function, arguments: tuple[np.dtype, ...], results: tuple[np.dtype, ...]
) -> tuple[str, object]:
    """The name under which XLA knows the loop for these dtypes, and the handler, to keep it."""
    version: Any = _installed_version()
    own_globals = {
        "_body": body,
        "_read_arguments": _buffer_reader(arguments),
        "_read_results": _buffer_reader(results),
        "_version": version,
    }
    function = FunctionType(_handle.__code__, globals() | own_globals)
    dtypes = "".join(dtype.char for dtype in arguments + results)
    function.__qualname__ = f"{body.__name__}_{dtypes}_v{version[1]}"
    handler = c_function(function)
    name = f"jaxcount_{function.__qualname__}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.ctypes), platform="cpu")
    return name, handler


_callable_from_python = cache(partial(loop, allocates=True))


def _run_on_host(
    body: Function, results: Sequence[ShapeDtypeStruct], arguments: list[np.ndarray]
) -> list[np.ndarray]:
    filled = [np.empty(result.size, result.dtype) for result in results]
    _callable_from_python(body)(*arguments, *filled)
    return filled


def by_callback(
    body: Function, results: Sequence[ShapeDtypeStruct], *arguments: Array
) -> list[Array]:
    """Run the loop on the host, from any device.

    Arrays travel as bytes, because XLA's threads do not see a local ``jax.enable_x64``.
    """
    dtypes = [argument.dtype for argument in arguments]

    def run(*sent: ArrayLike) -> list[np.ndarray]:
        given = [np.array(array).view(dtype) for array, dtype in zip(sent, dtypes, strict=True)]
        return [array.view(np.uint8) for array in _run_on_host(body, results, given)]

    sizes = [ShapeDtypeStruct((x.size * x.dtype.itemsize,), np.uint8) for x in results]
    sent = (argument.ravel().view(np.uint8) for argument in arguments)
    received = jax.pure_callback(run, sizes, *sent, vmap_method="sequential")
    return [x.view(y.dtype).reshape(y.shape) for x, y in zip(received, results, strict=True)]


def _call_loop(
    body: Function, results: Sequence[ShapeDtypeStruct], *arguments: Array
) -> list[Array]:
    if _installed_version() is None:
        return by_callback(body, results, *arguments)
    argument_dtypes = tuple(argument.dtype for argument in arguments)
    result_dtypes = tuple(result.dtype for result in results)
    with _registering:
        name, _ = _registered(body, argument_dtypes, result_dtypes)
    flat = [ShapeDtypeStruct((result.size,), result.dtype) for result in results]
    filled = jax.ffi.ffi_call(name, flat, vmap_method="sequential")(*map(jnp.ravel, arguments))
    return [array.reshape(result.shape) for array, result in zip(filled, results, strict=True)]


# This primitive holds both forms of an operation, and traces only the one for the back end in use.
# `lax.platform_dependent` would trace both forms, and the JAX form of a draw is slow to trace.
_either = Primitive("compiled_loop")
_either.multiple_results = True


@_either.def_impl
def _run(*arguments: Array, **forms: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(partial(_either.bind, **forms))(*arguments)


@_either.def_abstract_eval
def _shapes(*arguments: Any, results: Any, **forms: Any) -> Any:
    return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]


def _lower(form: str, context: Any, *arguments: Any, **forms: Any) -> Any:
    return mlir.lower_fun(forms[form], multiple_results=True)(context, *arguments)


def _batch(mapped: Any, arguments: Any, axes: Any, *, results: Any, **forms: Any) -> Any:
    if all(axis is None for axis in axes):
        return _either.bind(*arguments, results=results, **forms), [None] * len(results)
    results = tuple(ShapeDtypeStruct((mapped.size, *x.shape), x.dtype) for x in results)
    forms = {name: jax.vmap(form, tuple(axes)) for name, form in forms.items()}
    return _either.bind(*arguments, results=results, **forms), [0] * len(results)


mlir.register_lowering(_either, partial(_lower, "cpu"), platform="cpu")
mlir.register_lowering(_either, partial(_lower, "elsewhere"))
batching.fancy_primitive_batchers[_either] = _batch


def calling_loops() -> AbstractContextManager[object]:
    """The context in which to run a program whose loops have no JAX form.

    It runs on the CPU or, if JAX has no such back end, one operation at a time.
    """
    return jax.disable_jit() if cpu_device() is None else on_cpu()


def call(
    body: Function,
    arguments: Sequence[ArrayLike],
    results: Sequence[ShapeDtypeStruct],
    *,
    elsewhere: Callable[..., Sequence[Array]] | None = None,
) -> list[Array]:
    """Run ``body(*arguments, *results)`` on a CPU, and ``elsewhere(*arguments)`` on other devices.

    ``body`` is a `helper`. It gets every array flat, and must fill all the results, which start
    uninitialised. No gradient passes through. Without ``elsewhere``, other devices call back.
    """
    constants = lax.stop_gradient([jnp.asarray(x) for x in arguments])
    if cpu_device() is None and not any(isinstance(x, jax.core.Tracer) for x in constants):
        filled = _run_on_host(body, results, [np.array(x).ravel() for x in constants])
        return [jnp.asarray(x.reshape(y.shape)) for x, y in zip(filled, results, strict=True)]
    return _either.bind(
        *constants,
        results=tuple(results),
        cpu=partial(_call_loop, body, results),
        elsewhere=elsewhere or partial(by_callback, body, results),
    )
