import subprocess
import sys
from pathlib import Path

import pytest

from patchwire.errors import InputError
from patchwire.model.methods.pcanet.recipe import PCANetRecipe
from patchwire.model.recipe_file import list_built_in_recipes, load_recipe, parse_recipe


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_recipe_round_trips_through_toml_and_settings(name, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "recipe.toml").write_text(recipe.format_toml())
    assert load_recipe(tmp_path / "recipe.toml").get_settings() == recipe.get_settings()
    assert parse_recipe(recipe.get_settings()).get_settings() == recipe.get_settings()


@pytest.mark.parametrize("text", ["4,6", "[4, 6]", "(4,6)", " 4 , 6 "])
def test_list_override_accepts_each_syntax(text):
    assert load_recipe("pcanet", [f"n_filters={text}"]).n_filters == (4, 6)


def test_override_takes_precedence_over_stroke_settings():
    recipe = load_recipe("pcanet", ["epochs=2", "flip=True"])
    assert (recipe.epochs, recipe.flip) == (2, True)
    assert "rotation" in recipe.strokes and not {"epochs", "flip"} & recipe.strokes.keys()
    assert recipe.override_defaults(epochs=9).epochs == 2


def test_settings_include_defaults_and_keep_the_type_of_a_number():
    settings = load_recipe("pcanet", ["rotation=8", "block_size=3"]).get_settings()
    assert settings.keys() == {"format", "method", "strokes", *PCANetRecipe.get_setting_types()}
    assert settings["balance"] is True and settings["block_size"] == [3, 3]
    assert repr(settings["rotation"]) == "8"


def test_setting_blocks_resets_block_size():
    assert load_recipe("pcanet-paper", ["blocks=2"]).block_size == "auto"
    assert load_recipe("pcanet-paper", ["block_size=3", "blocks=2"]).block_size == (3, 3)


def test_loading_a_recipe_does_not_import_numba():
    code = "import sys, patchwire.model as m; m.load_recipe('sparse'); print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_file_with_bom_and_crlf_extends_its_base(tmp_path):
    (tmp_path / "recipe.toml").write_bytes(b'\xef\xbb\xbfbase = "sparse"\r\nkeep = 7\r\n')
    assert load_recipe(tmp_path / "recipe.toml") == load_recipe("sparse", ["keep=7"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=3", "Did you mean epochs"),
        ("epochs", "KEY=VALUE"),
        ("epochs=", "epochs must be"),
        ("epochs=0", "epochs must be an integer from 1"),
        ("epochs=1.5", "epochs must be"),
        ("epochs=true", "epochs must be"),
        ("overlap=nan", "overlap must be"),
        ("n_filters=1,2,3", "n_filters must be"),
        ("n_filters=true", "n_filters must be an integer from 1 to 256 or a list of up to 2"),
        ("block_size=[3]", "block_size must be auto or"),
        ("flip=1", "flip must be true or false or auto"),
        ("keep=3", "no setting 'keep'"),
    ],
)
def test_invalid_override_raises_input_error(setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe("pcanet", [setting])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "needs a method"),
        (b"method = pcanet", "not a recipe in TOML"),
        (b"\xff\xfe", "not a recipe in TOML"),
        (b'method = "cnn"', "method must be"),
        (b'base = "nothing"', "base must be"),
        (b'base = "sparse"\nmethod = "pcanet"', "method must be sparse"),
        (b'format = 2\nmethod = "pcanet"', "format 2"),
        (b'method = "pcanet"\nstrokes = 1', "strokes must be"),
        (b'method = "pcanet"\n[strokes]\nepoks = 1', "no setting 'epoks'"),
    ],
)
def test_invalid_file_raises_input_error(contents, message, tmp_path):
    (tmp_path / "recipe.toml").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "recipe.toml")


def test_unknown_recipe_error_lists_built_in_recipes():
    with pytest.raises(InputError, match="pcanet-small"):
        load_recipe("pcanet-tiny")


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_manual_lists_every_recipe_and_setting(name):
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
    assert not [
        key
        for key in (name, *load_recipe(name).get_setting_types())
        if f"| `{key}` |" not in manual
    ]
