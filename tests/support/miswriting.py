"""Functions and compiled loops with a term changed, to show that a test can fail."""

import inspect
import sys
from functools import cache

import numba

from jaxcount.runtime import compiling


def change(monkeypatch, function, right, wrong):
    """Until the test ends, this text is replaced in the source of a module's function."""
    function = getattr(function, "py_func", function)
    own = inspect.getsource(function)
    whole = inspect.getsource(inspect.getmodule(function))
    assert own.count(right) == 1
    changed = compile(whole.replace(own, own.replace(right, wrong)), "miswritten", "exec")
    line = function.__code__.co_firstlineno
    (code,) = (x for x in changed.co_consts if getattr(x, "co_firstlineno", None) == line)
    monkeypatch.setattr(function, "__code__", code)


def miswrite(monkeypatch, loop, function, right, wrong):
    """Until the test ends, the loop runs with this change to a function that it is or calls."""
    change(monkeypatch, function, right, wrong)
    monkeypatch.setattr(compiling, "_translated", cache(compiling._translated.__wrapped__))
    again = numba.jit(loop.py_func, **loop.targetoptions)
    for module in [x for name, x in sys.modules.items() if name.startswith("jaxcount.")]:
        for name in [name for name, value in vars(module).items() if value is loop]:
            monkeypatch.setattr(module, name, again)
