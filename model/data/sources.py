"""Detecting the format of ``DATA`` and selecting its reader."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from patchwire.errors import InputError
from patchwire.model.messages import format_names
from patchwire.model.preprocessing.image_io import has_image_format, is_image_file, list_entries

from . import cifar, class_directories, emnist, file_names, idx, label_table, npz, parquet, table
from .data_set import DataSet
from .image_files import contains_images, describe_skipped_files, list_files
from .labels import parse_split_cell
from .masks import MASK_DIRECTORY_NAME, find_masks
from .named_sets import NAMED_DATA_SETS
from .pixels import convert_to_images, convert_to_labels
from .samples import Samples
from .splits import SkippedSplit, SplitReader, Splits, choose_splits, find_split_name

_SUPPORTED_FORMATS = (
    "DATA is a directory of class directories, of images with a label table or with names such as "
    "cat_1.png, or of IDX files, CIFAR batches or arrays; a .npz, CSV or Parquet file; or one of: "
    f"{', '.join(NAMED_DATA_SETS)}."
)
_TABLE_SUFFIXES = {".csv", ".tsv"}
_CONTAINER_NAME = re.compile(r"(.*[ _-])?(images?|imgs?|data|dataset|files|all)", re.IGNORECASE)
_MAX_NESTING_DEPTH = 4  # of directories that contain only another, as extracted archives do
_SAVE_AS_NPZ = "and save them with numpy.savez('data.npz', x=images, y=labels)."
_CONVERSIONS = {
    (".xlsx", ".xls", ".ods"): "a workbook. Save its sheet as CSV UTF-8, and give that file.",
    (".zip", ".tar", ".tgz"): "an archive. Unpack it, and give the directory.",
    (".h5", ".hdf5", ".hdf"): f"an HDF5 file. Read its arrays with h5py.File, {_SAVE_AS_NPZ}",
    (".mat",): "a MATLAB file. Read its arrays with scipy.io.loadmat (h5py.File for version "
    f"7.3), move the image index to axis 0, {_SAVE_AS_NPZ}",
    (".arrow",): "an Arrow file. Convert it with datasets.Dataset.from_file(path).to_parquet.",
    (".pkl", ".pickle", ".pt"): f"a pickle, which could run code. Load its arrays, {_SAVE_AS_NPZ}",
}
_SUFFIXES_BY_MAGIC = {b"PAR1": ".parquet", b"\x89HDF": ".h5", b"MATLAB ": ".mat"}


def load_data(source: str | Path) -> DataSet:
    """Open a data set by its path or name. A path that contains data takes precedence."""
    path, name = Path(source).expanduser(), str(source)
    splits = None
    if name and path.is_dir():
        splits = _find_splits_in_directory(path, _MAX_NESTING_DEPTH)
    elif path.is_file():
        splits = _find_splits_in_file(path)
    if splits is None and name.lower() in NAMED_DATA_SETS:
        splits = NAMED_DATA_SETS[name.lower()]
    if splits is None:
        description = "contains no data set" if name and path.exists() else "does not exist"
        raise InputError(f"{name or repr(name)} {description}. {_SUPPORTED_FORMATS}")
    return DataSet(name, splits)


def from_arrays(images: np.ndarray, labels: np.ndarray) -> DataSet:
    """Create a data set with no test split, from images and a number or name for each."""
    labels = np.asarray(labels)
    labels = convert_to_labels(labels.astype(str) if labels.dtype.hasobject else labels, "labels")
    samples = Samples.from_labels(
        convert_to_images(np.asarray(images), "images"), labels, "The data set"
    )
    return DataSet("the data set", Splits(lambda: samples))


def _identify_format(path: Path) -> str:
    """Return the usual suffix of the file's format, by its magic number or else by its name."""
    with path.open("rb") as file:
        header = file.read(8)
    suffix = ".tar" if ".tar" in path.suffixes else path.suffix.lower()
    return next((s for magic, s in _SUFFIXES_BY_MAGIC.items() if header.startswith(magic)), suffix)


def _check_needs_no_conversion(path: Path) -> None:
    suffix = _identify_format(path)
    for suffixes, hint in _CONVERSIONS.items():
        if suffix in suffixes:
            raise InputError(f"{path} is {hint}")


def _find_splits_in_file(path: Path) -> Splits:
    _check_needs_no_conversion(path)
    suffix = _identify_format(path)
    if suffix == ".parquet":
        return parquet.find_splits([path])
    if suffix == ".npz" or zipfile.is_zipfile(path):
        return npz.find_splits(path)
    if idx.has_idx_name(path) and (splits := idx.find_splits(idx.list_companion_files(path))):
        return splits
    if has_image_format(path) or suffix in (".npy", ".bin"):
        raise InputError(f"{path} is not a data set by itself. {_SUPPORTED_FORMATS}")
    index = label_table.ImageIndex(path.parent)
    if labels := label_table.read_table(path, index):
        return label_table.create_splits([labels], index)
    return table.find_splits(path)


def _find_splits_in_directory(
    directory: Path, depth: int, use_file_names: bool = True
) -> Splits | None:
    entries = list_entries(directory)
    files = [path for path in entries if path.is_file()]
    subdirectories = _list_directories(entries, directory)

    def report_unused_files(splits: Splits, used: Iterable[Path | None]) -> Splits:
        unused = sorted(set(entries).difference(used))
        return splits.add_warnings(
            *describe_skipped_files("outside the data set", unused, directory)
        )

    # Kaggle puts each IDX file in a directory of the same name.
    nested_files = [
        file for path in subdirectories if idx.has_idx_name(path) for file in path.iterdir()
    ]
    if splits := idx.find_splits(files + sorted(nested_files)):
        used = list(filter(idx.has_idx_name, entries))
        return report_unused_files(splits, [*used, *map(emnist.get_mapping_path, used)])
    if splits := cifar.find_splits(files):
        return report_unused_files(splits, [path for path in files if cifar.is_cifar_file(path)])
    index = label_table.ImageIndex(directory)
    image_directories = list(filter(contains_images, subdirectories))
    # A table may be in a directory of its own, such as `annotations`.
    annotations = [
        file
        for path in subdirectories
        if path not in image_directories
        for file in list_entries(path)
    ]
    tables = label_table.find_tables(files + annotations * bool(image_directories), index)
    if tables and label_table.overrides_directories(tables, index):
        return label_table.create_splits(tables, index)
    if depth and (result := _find_split_directories(subdirectories, image_directories, depth - 1)):
        return report_unused_files(*result)
    if len(image_directories) < 2 and (result := _find_splits_in_data_files(files)):
        return report_unused_files(*result)
    # Top-level images are previews if a subdirectory has at least as many files.
    is_flat_data_set = (
        use_file_names
        and len(image_directories) < 2
        and len(files) > len(list_files(image_directories))
    )
    if is_flat_data_set and (splits := file_names.find_splits(files, directory)):
        return report_unused_files(splits, files)
    if depth and len(inner := image_directories or subdirectories) == 1:
        # A single directory of images is one class, unless it has a container's name.
        name = inner[0].name
        is_container = bool(name == directory.name or _CONTAINER_NAME.fullmatch(name))
        if splits := _find_splits_in_directory(
            inner[0], depth - 1, use_file_names and is_container
        ):
            return report_unused_files(splits, inner)
    if image_directories:
        return class_directories.find_splits(
            image_directories, sorted(set(entries) - set(image_directories))
        )
    if not any(map(has_image_format, files)):
        for path in files:
            _check_needs_no_conversion(path)
    return None


def _list_directories(entries: list[Path], root: Path) -> list[Path]:
    """Return the directories among `entries`, except aliases and directories of masks."""
    targets = {root.resolve(), *root.resolve().parents}
    directories = []
    for path in sorted(filter(Path.is_dir, entries), key=Path.is_symlink):
        if path.resolve() not in targets:
            targets.add(path.resolve())
            directories.append(path)
    if candidates := [path for path in directories if MASK_DIRECTORY_NAME.fullmatch(path.name)]:
        images = [path for path in list_files(entries) if is_image_file(path)]
        masks = find_masks(images, root)
        for directory in candidates:
            if len(masks.intersection(files := list_files([directory]))) > len(files) / 2:
                directories.remove(directory)
    return sorted(directories)


def _read_as_one_split(splits: Splits, path: Path) -> SplitReader:
    if not splits.test:
        return splits.train
    reason = "that path is itself a split"
    return splits.add_warnings(SkippedSplit(f"the test split in {path}", reason, splits.test)).train


def _find_split_directories(
    subdirectories: list[Path], image_directories: list[Path], depth: int
) -> tuple[Splits, Iterable[Path | None]] | None:
    """Return the splits and their directories. `train` beside `bus` is a class, of trains."""
    siblings = [directory for directory in image_directories if not find_split_name(directory.name)]
    readers: dict[str | None, SplitReader] = {}
    used = []
    for directory in subdirectories:
        if not (split := find_split_name(directory.name)):
            continue
        if inner := _find_splits_in_directory(directory, depth, use_file_names=not siblings):
            if split in readers:
                raise InputError(
                    f"{directory.parent} has more than one {split} directory. Keep only one."
                )
            readers[split] = _read_as_one_split(inner, directory)
            used.append(directory)
    if readers:
        if len(readers) == 1 or "train" not in readers:
            _check_no_siblings(siblings, readers)
        return choose_splits(readers), used
    parse_split_name = parse_split_cell if siblings else find_split_name
    if (
        len(
            splits := {parse_split_name(directory.name) for directory in image_directories} - {None}
        )
        > 1
    ):
        raise InputError(
            f"The {' and '.join(sorted(map(str, splits)))} directories of "
            f"{subdirectories[0].parent} contain no class directories. Inside each, put the "
            "images in one directory for each class, start each file name with its label, or add "
            "a label table."
        )
    return None


def _find_splits_in_data_files(files: list[Path]) -> tuple[Splits, Iterable[Path | None]] | None:
    """Return the splits and their files: arrays, Parquet shards, or a table or .npz for each."""
    array_files = npz.find_array_files(files)
    if {"images", "labels"} <= set(array_files.values()):
        return npz.pair_array_files(array_files), array_files
    shards = [path for path in files if path.suffix.lower() == ".parquet"]
    files = [f for f in files if {".npz", *_TABLE_SUFFIXES} & set(map(str.lower, f.suffixes))]
    if shards and not files:
        return parquet.find_splits(shards), shards
    if len(files) == 1:
        return _find_splits_in_file(files[0]), [*files, emnist.get_mapping_path(files[0])]
    readers: dict[str | None, SplitReader] = {}
    used = []
    for path in files:
        split = find_split_name(path.name)
        # A competition's test table has no labels, so it can score nothing.
        if not split or (split == "test" and path.suffix != ".npz" and table.lacks_labels(path)):
            continue
        if split in readers:
            raise InputError(f"{path.parent} has more than one {split} file. Give just one file.")
        readers[split] = _read_as_one_split(_find_splits_in_file(path), path)
        used += [path, emnist.get_mapping_path(path)]
    if readers and "train" not in readers:
        _check_no_siblings([path for path in files if not find_split_name(path.name)], readers)
    return (choose_splits(readers), used) if readers else None


def _check_no_siblings(siblings: list[Path], splits: Iterable[str | None]) -> None:
    """Reading only the entries that are named as splits would silently omit `siblings`."""
    if siblings:
        raise InputError(
            f"{siblings[0].parent} has a {' and a '.join(map(str, splits))} split beside "
            f"{format_names([path.name for path in siblings])}. Give just one of them, "
            "or name the two to use train and test."
        )
