"""Runs the examples of the README and the manual, and checks their links.

Each page runs in order, in its own directory. A block's mode follows its language:

    ```sh or ```python    runs
    ```sh slow            is only checked, unless pytest is given --slow
    ```sh manual          needs a board or the network, so it is only checked
    ```toml file=NAME     is saved under that name

The directory holds small substitutes for the named data sets, which a path of that name overrides.
"""

import ast
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from PIL import Image

from patchwire.boards.catalog import get_known_boards
from patchwire.cli.main import COMMANDS, create_app
from patchwire.model import load_recipe
from patchwire.model.model_file import list_shipped_models

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
PROGRAM = typer.main.get_command(create_app())
SHARED_OPTIONS = {"--json", "--output", "--limit", "--lanes", "--features"}

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: p.relative_to(ROOT).as_posix())


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


@pytest.fixture(scope="module")
def samples(digits, save_idx, save_class_directories, tmp_path_factory):
    directory, (images, labels) = tmp_path_factory.mktemp("samples"), digits
    for name in ("mnist", "mnist-5k", "fashion-mnist"):
        save_idx(directory / name, images[:200], labels[:200])
        save_idx(directory / name, images[200:250], labels[200:250], "t10k")
    tints = np.random.default_rng(0).uniform(0.3, 1, (100, 1, 1, 3))
    coloured = (np.pad(images[:100], ((0, 0), (2, 2), (2, 2)))[..., None] * tints).astype(np.uint8)
    save_idx(directory / "cifar10", coloured[:80], labels[:80])
    save_idx(directory / "cifar10", coloured[80:], labels[80:100], "t10k")
    is_selected = labels[:100] < 3
    save_class_directories(directory / "photos", coloured[is_selected], ["bird", "cat", "dog"] * 10)
    Image.fromarray(coloured[1]).resize((120, 90)).save(directory / "cat.jpg")
    Image.fromarray(255 - images[7]).resize((200, 200)).save(directory / "digit.png")
    Image.fromarray(np.pad(np.hstack(255 - images[:4]), 20, "maximum")).save(directory / "page.png")
    return directory


def split_commands(script):
    """The words of each command, without variables before it, or a pipe or redirection after."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = [*lexer, ";"]
        while words:
            end = next(index for index, word in enumerate(words) if not word.strip(";&|<>"))
            command, words = words[:end], words[end + 1 :]
            while command and re.match(r"[A-Z_]+=", command[0]):
                del command[0]
            if command:
                yield Path(command[0]).name, command[1:]


def check_command(program, arguments):
    if program == "make":
        targets = [word for word in arguments if re.fullmatch(r"[a-z][\w-]*", word)]
        assert set(targets) <= set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    elif program.startswith("python") and arguments[0].endswith(".py"):
        assert (ROOT / arguments[0]).is_file()
    elif program == "patchwire" and arguments[0].startswith("-"):
        assert arguments[0] in {"--help", *(name for p in PROGRAM.params for name in p.opts)}
    elif program == "patchwire" and "--help" not in arguments:
        name, *rest = arguments
        values = PROGRAM.commands[name].make_context(name, rest).params
        board, recipe, model = (values.get(key) for key in ("board", "recipe", "model_name"))
        assert board is None or board in get_known_boards() or "." in board
        if recipe and ("." not in recipe or Path(recipe).exists()):
            load_recipe(recipe, values.get("settings") or ())
        if re.fullmatch(r"mnist-[a-z-]+", model or ""):
            assert model in list_shipped_models()


def check_python(source):
    imports = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
    return ast.unparse(ast.Module(imports, []))


@for_each_page
def test_examples(page, samples, cli, pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "page"))
    namespace = {"__name__": "__main__"}
    for block in (token for token in parse_page(page) if token.type == "fence"):
        language, _, mode = block.info.partition(" ")
        line = block.map[0] + 1
        assert language not in ("bash", "shell", "console", "py"), f"line {line}: use sh or python"
        if mode.startswith("file="):
            Path(mode.removeprefix("file=")).write_text(block.content, "utf-8")
            continue
        assert mode in ("", "slow", "manual"), f"line {line}: no such mode"
        is_run = not mode or (mode == "slow" and pytestconfig.getoption("--slow"))
        if language == "python":
            source = block.content if is_run else check_python(block.content)
            exec(compile("\n" * line + source, str(page), "exec"), namespace)
        elif language == "sh":
            for program, arguments in split_commands(block.content):
                check_command(program, arguments)
                if is_run and program == "patchwire":
                    result = cli(*arguments)
                    assert result.status == 0, f"line {line}: {shlex.join(arguments)}\n{result.err}"


@pytest.mark.parametrize(
    "line",
    [
        "patchwire evil m d",
        "patchwire eval m d --limits 3",
        "patchwire eval mnist-pcanot d",
        "A=1 .venv/bin/patchwire train d -o m --board zynq | tail",
        "cd x && patchwire train d -o m --recipe pcanet --set epoch=1",
        "make dmeo",
        "python benchmarks/nothing.py",
    ],
)
def test_invalid_example_fails_the_static_check(line):
    with pytest.raises((AssertionError, KeyError, ValueError, typer.TyperException)):
        for command in split_commands(line):
            check_command(*command)


def list_anchors(page):
    tokens = parse_page(page)
    titles = [
        tokens[index + 1].content for index, t in enumerate(tokens) if t.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@for_each_page
def test_links(page):
    for token in (child for block in parse_page(page) for child in block.children or ()):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and ":" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in list_anchors(target), link


def test_the_layout_page_names_real_files():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/layout.md").read_text("utf-8"))
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_commands_page_has_every_option(name):
    sections = re.split(r"(?m)^#+ ", (ROOT / "docs/commands.md").read_text("utf-8"))
    [section_text] = [section for section in sections if section.startswith(f"{name}\n")]
    options = {option for p in PROGRAM.commands[name].params for option in p.opts[:1]}
    named = set(re.findall(r"--[a-z-]+", section_text)) | SHARED_OPTIONS
    assert {option for option in options if option.startswith("--")} <= named
