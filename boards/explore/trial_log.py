"""A search's output directory. Each trial is saved as it ends, so that a search can resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from patchwire.errors import InputError
from patchwire.hw.planner import Lanes
from patchwire.locks import create_lock
from patchwire.model.recipe import Recipe
from patchwire.outputs import check_replaceable, write_atomically

from . import schema
from .trials import Trial

_LOG_FILE, _LOCK_FILE = "explore.json", "explore.lock"


@dataclass(frozen=True)
class SearchParameters:
    """What a trial's result depends on. A search resumes only with equal parameters."""

    image_digest: str
    board: str
    lanes: Lanes
    seed: int
    start_recipes: list[Recipe]
    fixed_keys: list[str]  # of the settings that no trial changes, sorted


@contextmanager
def open_trial_log(directory: Path, parameters: SearchParameters) -> Iterator[TrialLog]:
    """Lock ``directory``: two searches in it would overwrite each other's trials."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give the name of a directory.")
    check_replaceable(
        directory, lambda path: any((path / name).is_file() for name in (_LOG_FILE, _LOCK_FILE))
    )
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = create_lock(directory / _LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except TimeoutError:
        raise InputError(
            f"Another search is running in {directory}. Wait for it, or give another directory."
        ) from None
    try:
        yield TrialLog(directory, parameters)
    finally:
        (directory / _LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


class TrialLog:
    def __init__(self, directory: Path, parameters: SearchParameters) -> None:
        self.directory, self._parameters = directory, parameters
        self.trials: list[Trial] = []
        self.stale_trials: list[Trial] = []  # scored on images that were preprocessed differently
        if (directory / _LOG_FILE).is_file():
            self._load_trials(directory / _LOG_FILE)

    def add_trial(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.stale_trials = [stale for stale in self.stale_trials if stale.name != trial.name]
        record = schema.SearchRecord(
            schema.FORMAT_VERSION,
            _encode_parameters(self._parameters),
            trials=list(map(schema.encode_trial, self.trials)),
            stale_trials=list(map(schema.encode_trial, self.stale_trials)),
        )
        self.write_file(_LOG_FILE, schema.encode_search(record))

    def write_file(self, name: str, contents: bytes) -> None:
        with write_atomically(self.directory / name, Path.is_file) as temporary_path:
            temporary_path.write_bytes(contents)

    def _load_trials(self, path: Path) -> None:
        try:
            record = schema.decode_search(contents := path.read_bytes())
            differences = _list_differences(record.parameters, _encode_parameters(self._parameters))
            self.trials, self.stale_trials = (
                [schema.decode_trial(trial, self._parameters.start_recipes) for trial in trials]
                for trials in (record.trials, record.stale_trials)
            )
        except ValueError as error:
            reason = str(error).removesuffix(".")
            raise InputError(
                f"Cannot resume from {path}: {reason}. Give another directory."
            ) from error
        if record.format == 1 and differences == ["images"]:
            # Format 1 has only a digest of the preprocessed images, so cannot distinguish other
            # data from other preprocessing. The copy keeps its scores in either case.
            self.write_file("explore-format-1.json", contents)
            self.trials, self.stale_trials = [], self.trials
        elif differences:
            raise InputError(
                f"{self.directory} holds a search that differs in its {' and '.join(differences)}. "
                "Repeat that search's arguments to resume it, or give another directory."
            )


def _encode_parameters(parameters: SearchParameters) -> schema.ParametersRecord:
    names = map(schema.get_format_1_name, parameters.start_recipes)
    return schema.ParametersRecord(
        image_digest=parameters.image_digest,
        board=parameters.board,
        lanes=parameters.lanes,
        seed=parameters.seed,
        names_and_fixed_keys=[*names, *parameters.fixed_keys],
        start_recipes=[recipe.get_settings() for recipe in parameters.start_recipes],
    )


def _list_differences(stored: schema.ParametersRecord, given: schema.ParametersRecord) -> list[str]:
    if stored.start_recipes is None:
        has_same_recipes = stored.names_and_fixed_keys == given.names_and_fixed_keys
    else:
        start_recipes = list(map(schema.normalise_settings, stored.start_recipes))
        fixed_keys = slice(len(start_recipes), None)
        has_same_recipes = (
            start_recipes == given.start_recipes
            and stored.names_and_fixed_keys[fixed_keys] == given.names_and_fixed_keys[fixed_keys]
        )
    is_equal = {
        "images": stored.image_digest == given.image_digest,
        "board": stored.board == given.board,
        "lanes": stored.lanes == given.lanes,
        "seed": stored.seed == given.seed,
        "recipes or settings": has_same_recipes,
    }
    return [name for name in is_equal if not is_equal[name]]
