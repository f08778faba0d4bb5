"""A compiled loop as one operation of a JAX program, under ``jit``, ``scan`` and ``vmap``.

On a CPU, XLA calls the loop through its foreign function interface, with no Python in between.
The handler reads XLA's structures itself, so their layout is first checked against the header that
came with JAX.
"""

import re
from collections.abc import Callable, Sequence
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
from numba import types
from numba.extending import intrinsic

from jaxcount.loops.compiling import c_function

# The leading fields of each structure that is read. A field takes one 8-byte word, unless it is a
# structure itself or one of the two 4-byte versions.
_FIELDS = {
    "CallFrame": "struct_size extension_start api ctx stage args rets",
    "Args": "struct_size extension_start size types args;",
    "Rets": "struct_size extension_start size types rets;",
    "Buffer": "struct_size extension_start dtype data rank dims",
    "Extension_Base": "struct_size type next;",
    "Metadata_Extension": "extension_base metadata",
    "Metadata": "struct_size api_version",
    "Api_Version": "struct_size extension_start major_version minor_version",
}
_EXTENSION, _ARGUMENTS, _RESULTS = 1, 9, 14  # words of a call frame
_DATA, _DIMENSIONS = 3, 5  # of a buffer
_TYPE, _METADATA = 1, 3  # of an extension
_VERSIONS = 3  # of the metadata
_METADATA_QUERY = 1  # the type of an extension that asks for it

_registering = Lock()


def api_version(header: str) -> tuple[int, int]:
    """The version in XLA's ``c_api.h``, or an error if its structures are not those read here."""
    # Later versions have another name for one structure.
    header = re.sub(r"//.*", "", header).replace("InternalExtension", "Extension_Base")
    version = tuple(map(int, re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", header)))
    for name, expected in _FIELDS.items():
        body = "".join(re.findall(rf"struct XLA_FFI_{name} \{{(.*?)\}}", header, re.DOTALL))
        found = " ".join(re.findall(r"(\w+);", body)) + ";"
        if not found.startswith(expected) or version[:1] != (0,):
            raise RuntimeError(
                f"JAX {jax.__version__} has changed XLA_FFI_{name}, through which jaxcount's "
                "compiled loops are called. Upgrade jaxcount, or install an earlier JAX."
            )
    return version[0], version[1]


def _pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, address.type.as_pointer()), [index])


@intrinsic
def _word(context: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(builder, *arguments))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _set_word(context: Any, address: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(builder, *arguments[:2]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


def _buffer_reader(dtypes: Sequence[np.dtype]) -> Any:
    """A function from the address of a list of XLA's flat buffers to a tuple of arrays."""
    kinds = [types.Array(numba.from_dtype(dtype), 1, "C") for dtype in dtypes]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = context.get_value_type(types.int64)

        def word(address: Any, index: int) -> Any:
            return builder.load(_pointer(builder, address, integer(index)))

        arrays = []
        for index, kind in enumerate(kinds):
            buffer, array = word(arguments[0], index), context.make_array(kind)(context, builder)
            data = builder.inttoptr(word(buffer, _DATA), array.data.type)
            shape, step = [word(word(buffer, _DIMENSIONS), 0)], integer(dtypes[index].itemsize)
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
    extension = _word(frame, _EXTENSION)
    # XLA's first call only asks which version of its interface the handler speaks.
    if extension and _word(extension, _TYPE) & 0xFFFFFFFF == _METADATA_QUERY:
        _set_word(_word(extension, _METADATA), _VERSIONS, _version[0] | _version[1] << 32)
    else:
        arguments = _read_arguments(_word(frame, _ARGUMENTS))
        _body(*(arguments + _read_results(_word(frame, _RESULTS))))
    return 0


@cache
def _registered(body: Any, arguments: tuple[Any, ...], results: tuple[Any, ...]) -> tuple[str, Any]:
    """The name under which XLA knows the loop for these dtypes, and the handler, to keep it."""
    version = api_version(Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8"))
    own = {
        "_body": body,
        "_read_arguments": _buffer_reader(arguments),
        "_read_results": _buffer_reader(results),
        "_version": version,
    }
    function = FunctionType(_handle.__code__, globals() | own)
    dtypes = "".join(dtype.char for dtype in arguments + results)
    function.__qualname__ = f"{body.__name__}_{dtypes}_v{version[1]}"
    handler = c_function(function)
    name = f"jaxcount_{function.__qualname__}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.ctypes), platform="cpu")
    return name, handler


def _call_loop(body: Any, results: Sequence[ShapeDtypeStruct], *arguments: Array) -> list[Array]:
    with _registering:
        name, _ = _registered(body, *(tuple(x.dtype for x in xs) for xs in (arguments, results)))
    flat = [ShapeDtypeStruct((result.size,), result.dtype) for result in results]
    filled = jax.ffi.ffi_call(name, flat, vmap_method="sequential")(*map(jnp.ravel, arguments))
    return [array.reshape(result.shape) for array, result in zip(filled, results, strict=True)]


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


def _batch(arguments: Any, axes: Any, *, results: Any, **forms: Any) -> Any:
    size = next(x.shape[axis] for x, axis in zip(arguments, axes, strict=True) if axis is not None)
    results = tuple(ShapeDtypeStruct((size, *x.shape), x.dtype) for x in results)
    forms = {name: jax.vmap(form, tuple(axes)) for name, form in forms.items()}
    return _either.bind(*arguments, results=results, **forms), [0] * len(results)


mlir.register_lowering(_either, partial(_lower, "cpu"), platform="cpu")
mlir.register_lowering(_either, partial(_lower, "elsewhere"))
batching.primitive_batchers[_either] = _batch


def _needs_a_cpu(*arguments: Array) -> Sequence[Array]:
    raise NotImplementedError(
        "This sampler runs only on a CPU. If JAX_PLATFORMS is set, add cpu to it, as in cuda,cpu."
    )


def call(
    body: Any,
    arguments: Sequence[Any],
    results: Sequence[ShapeDtypeStruct],
    *,
    elsewhere: Callable[..., Sequence[Array]] = _needs_a_cpu,
) -> list[Array]:
    """Run ``body(*arguments, *results)`` on a CPU, and ``elsewhere(*arguments)`` on other devices.

    ``body`` is a `helper`. It gets every array flat, and must fill all the results, which start
    uninitialised. No gradient passes through.
    """
    constants = lax.stop_gradient([jnp.asarray(x) for x in arguments])
    on_cpu = partial(_call_loop, body, results)
    return _either.bind(*constants, results=tuple(results), cpu=on_cpu, elsewhere=elsewhere)
