"""Candidates for shell completion. If none matches, the shell offers file names."""


def list_models() -> list[str]:
    from patchwire.model.model_file import list_shipped_models

    return list_shipped_models()


def list_data_sets() -> list[str]:
    from patchwire.model.data.named_sets import NAMED_DATA_SETS

    return list(NAMED_DATA_SETS)


def list_recipes() -> list[str]:
    from patchwire.model.recipe_file import list_built_in_recipes

    return list_built_in_recipes()


def list_boards() -> list[str]:
    from patchwire.boards.catalog import get_known_boards

    return list(get_known_boards())
