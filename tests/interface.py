"""The public signatures and the commands' options. Run this file to record them at a release."""

import inspect
import json
from enum import EnumType
from pathlib import Path
from typing import get_args

from typer.main import get_command

import jaxcount as jc
from jaxcount.cli.app import app

RECORD = Path(__file__).parent / "saved" / "interface.json"


def _parameters(function):
    return [
        f"{x.name} {x.kind.name.lower()}" + ("" if x.default is x.empty else f" {x.default!r}")
        for x in inspect.signature(function).parameters.values()
    ]


def _members(cls):
    """Those that a class of ours defines. A property or a field has no parameters."""
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("jaxcount."):
            for name in [*vars(owner), *inspect.get_annotations(owner)]:
                member = getattr(cls, name, None)
                if not name.startswith(("_", "pytree_", "set_", "tree_")):
                    is_method = inspect.isroutine(member) and callable(member)
                    yield name, _parameters(member) if is_method else []


def signatures():
    found = {}
    for module in jc, jc.distributions, jc.plots, jc.theory:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                found[path] = _parameters(value.__init__)
                found |= {f"{path}.{member}": x for member, x in _members(value)}
            else:
                found[path] = _parameters(value) if callable(value) else []
    return found


def _choices(command, name):
    parameter = inspect.signature(command.callback).parameters.get(name)
    kinds = get_args(getattr(parameter, "annotation", None))[:1]
    kinds += tuple(inner for kind in kinds for inner in get_args(kind))
    return [choice.value for kind in kinds if isinstance(kind, EnumType) for choice in kind]


def options():
    """For each command: its arguments in order, and each spelling and choice of its options."""
    root, found = get_command(app), {}
    for name, command in {"": root, **root.commands}.items():
        lines = found[f"jaxcount {name}".strip()] = []
        for place, x in enumerate(command.params):
            default = getattr(x.default, "value", x.default)
            if x.param_type_name == "argument":
                lines.append(f"argument {place}: {x.name}, required={x.required}")
            else:
                lines += [f"{flag} {default}" for flag in (*x.opts, *x.secondary_opts)]
            lines += [f"{x.opts[0]}={choice}" for choice in _choices(command, x.name)]
    return found


if __name__ == "__main__":
    parts = {"signatures": signatures(), "options": options()}
    blocks = (
        f'"{part}": {{\n' + ",\n".join(f'"{k}": {json.dumps(x)}' for k, x in lines.items()) + "\n}"
        for part, lines in parts.items()
    )
    RECORD.write_text("{" + ",\n".join(blocks) + "}\n")
