"""Each layer imports only those below it, and only packages that a plain install has."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["src/patchwire", "model", "hw", "boards", "sim", "cli"]
DIRECTORIES = {layer: ROOT / layer for layer in LAYERS} | {"cli": ROOT / "src/patchwire/cli"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def parse_imports(source, package):
    """Absolute names, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def list_imports(layer):
    for path in sorted(DIRECTORIES[layer].glob("*.py" if layer == LAYERS[0] else "**/*.py")):
        directories = path.parent.relative_to(ROOT).parts
        package = ".".join(
            directories[1:] if directories[0] == "src" else ("patchwire", *directories)
        )
        for name in parse_imports(path.read_text("utf-8"), package):
            yield path.relative_to(ROOT).as_posix(), name


def is_forbidden(name, layer):
    prefixes = [f"patchwire.{above}." for above in LAYERS[LAYERS.index(layer) + 1 :]]
    prefixes += ["amaranth"] * (layer in LAYERS[:2]) + ["typer.", "rich."] * (layer != "cli")
    return f"{name}.".startswith(tuple(prefixes))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    assert not [(file, name) for file, name in list_imports(layer) if is_forbidden(name, layer)]


@pytest.mark.parametrize(
    "line",
    ["from ... import hw", "from ...sim.core import x", "import patchwire.cli", "import amaranth"],
)
def test_injected_import_is_forbidden(line):
    [name] = parse_imports(f"def late():\n    {line}", "patchwire.model.data")
    assert is_forbidden(name, "model")


def test_commands_import_only_what_a_plain_install_has():
    """Only the test benches and their harness may use the dev extra."""

    def normalise_name(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    plain = set(map(normalise_name, PROJECT["dependencies"]))
    dev = set(map(normalise_name, PROJECT["optional-dependencies"]["dev"]))
    providers = packages_distributions()
    imports = [pair for layer in LAYERS for pair in list_imports(layer)]
    dev_only_files = set()
    for file, name in imports:
        top = name.partition(".")[0]
        if top not in (*sys.stdlib_module_names, "patchwire"):
            sources = set(map(normalise_name, providers[top]))
            assert sources & (plain | dev), f"{file} imports {top}, which is not declared"
            if not sources & plain:
                dev_only_files.add(file)

    reached = {file for file, _ in imports if not file.startswith("sim/")}
    while new_files := {
        path
        for file, name in imports
        if file in reached and name.startswith("patchwire.sim.")
        for parts in [name.split(".")[1:]]
        for path in ("/".join(parts) + ".py", "/".join(parts[:-1]) + ".py")
        if path not in reached
    }:
        reached |= new_files
    assert dev_only_files
    assert not dev_only_files & reached


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""

    def get_module_name(file):
        name = file.removeprefix("src/patchwire/").removesuffix(".py").replace("/", ".")
        return f"patchwire.{name}".removesuffix(".__init__")

    imports = [(get_module_name(file), n) for layer in LAYERS for file, n in list_imports(layer)]
    modules, graph = {module for module, _ in imports}, TopologicalSorter()
    for module, name in imports:
        graph.add(module, name if name in modules else name.rpartition(".")[0])
    graph.prepare()  # raises CycleError
    assert len(modules) > 200
