"""The rules on which folder may import which, and on where compiled code lies."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import jaxcount as jc
from jaxcount.runtime.disk_cache import compiled_sources

PACKAGE = Path(jc.__file__).parent
# Each may import only from those before it.
LAYERS = """
    extras arguments runtime numerics counts storage distributions processes partitions mcmc theory
    inference unseen effects estimators classification topics clustering sequences saving io plots
    cli __main__
""".split()  # noqa: SIM905


def module_name(path):
    """As in "topics.loops.tokens". That of the package itself is empty."""
    return (
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        .removesuffix("__init__")
        .strip(".")
    )


SOURCES = {module_name(path): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def imports_of(source):
    """The package's modules that it imports, also inside a function or only for type checkers."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    ours = {name.removeprefix("jaxcount.") for name in names if name.startswith("jaxcount.")}
    return {name if name in SOURCES else name.rpartition(".")[0] for name in ours - {"__version__"}}


IMPORTS = {module: imports_of(source) for module, source in SOURCES.items() if module}


def layer_of(module):
    return module.partition(".")[0]


def upward_imports(imports):
    return [
        (module, imported)
        for module in imports
        for imported in imports[module]
        if not imported or LAYERS.index(layer_of(imported)) > LAYERS.index(layer_of(module))
    ]


def test_imports_point_only_downwards():
    assert set(map(layer_of, IMPORTS)) == set(LAYERS)
    assert not upward_imports(IMPORTS)


def test_no_files_import_each_other_in_a_circle():
    TopologicalSorter(IMPORTS).prepare()


def test_an_upward_import_and_a_circle_are_noticed_even_inside_a_function():
    source = "def late():\n    from jaxcount.topics.topic_model import TopicModel"
    imports = IMPORTS | {"counts.table": imports_of(source)}
    assert upward_imports(imports) == [("counts.table", "topics.topic_model")]
    with pytest.raises(CycleError):
        TopologicalSorter(imports).prepare()


def test_no_folder_hides_a_public_function():
    # Importing a folder binds its name on the package, which then never looks the function up.
    assert set(LAYERS) & set(jc.__all__) == {"distributions", "plots", "theory"}


def test_the_key_of_the_cache_covers_all_compiled_code_and_its_constants():
    hashed = {module_name(Path(source)) for source in compiled_sources()}
    compiling = {module for module in IMPORTS if "runtime.compiling" in IMPORTS[module]}
    assert "topics.loops.tokens" in compiling
    assert compiling <= hashed
    for module in hashed:
        assert IMPORTS[module] <= hashed, module


def test_no_folder_of_the_package_is_ignored():
    ignored = Path(__file__).parents[1].joinpath(".gitignore").read_text().split()
    folders = {path.parent.name for path in PACKAGE.rglob("*.py")}
    assert not folders & {line.strip("/") for line in ignored}
