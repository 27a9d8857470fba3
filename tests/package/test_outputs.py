"""Outputs are atomic, and replace only files that patchwire wrote."""

import subprocess
import sys

import pytest

from patchwire.errors import InputError
from patchwire.outputs import write_atomically


def is_replaceable(path):
    return (path / "file" if path.is_dir() else path).read_text().startswith("ours")


def write_output(path, text, as_directory):
    if as_directory:
        path.mkdir()
    (path / "file" if as_directory else path).write_text(text)


def read_tree(directory):
    return {p.relative_to(directory): p.is_file() and p.read_text() for p in directory.rglob("*")}


@pytest.mark.parametrize("as_directory", [False, True])
class TestFilesAndDirectories:
    def test_own_output_is_replaced(self, as_directory, tmp_path):
        for text in ("ours, old", "ours, new"):
            with write_atomically(tmp_path / "a b/é", is_replaceable) as temporary_path:
                write_output(temporary_path, text, as_directory)
        assert list(filter(None, read_tree(tmp_path).values())) == ["ours, new"]

    @pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
    def test_failure_leaves_directory_unchanged(self, failure, as_directory, tmp_path):
        write_output(tmp_path / "out", "ours, old", as_directory)
        before = read_tree(tmp_path)
        with (
            pytest.raises(failure),
            write_atomically(tmp_path / "out", is_replaceable) as temporary_path,
        ):
            write_output(temporary_path, "ours, half", as_directory)
            raise failure
        assert read_tree(tmp_path) == before

    def test_foreign_output_created_during_write_is_kept(self, as_directory, tmp_path):
        with pytest.raises(InputError, match="did not make"):
            with write_atomically(tmp_path / "out", is_replaceable) as temporary_path:
                write_output(temporary_path, "ours", as_directory)
                write_output(tmp_path / "out", "thesis", as_directory)
        assert list(filter(None, read_tree(tmp_path).values())) == ["thesis"]

    def test_symlink_to_foreign_output_is_refused(self, as_directory, tmp_path):
        write_output(tmp_path / "theirs", "thesis", as_directory)
        (tmp_path / "out").symlink_to("theirs")
        with (
            pytest.raises(InputError, match="did not make"),
            write_atomically(tmp_path / "out", is_replaceable),
        ):
            pass

    def test_read_only_file_is_refused(self, as_directory, tmp_path):
        write_output(tmp_path / "out", "ours", as_directory)
        (tmp_path / "out/file" if as_directory else tmp_path / "out").chmod(0o444)
        with (
            pytest.raises(InputError, match="read-only"),
            write_atomically(tmp_path / "out", is_replaceable),
        ):
            pass


@pytest.mark.parametrize("next_output", ["parent", "parent/out"])
def test_staging_directory_is_removed_only_after_its_process_is_killed(next_output, tmp_path):
    program = (
        "import pathlib, patchwire.outputs as outputs\n"
        "with outputs.write_atomically(pathlib.Path('parent/out'), bool) as new:\n"
        "    new.mkdir(); input('ready')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", program], cwd=tmp_path, **pipes) as process:
        assert process.stdout.read(5) == b"ready"
        with pytest.raises(InputError), write_atomically(tmp_path / "parent", lambda path: False):
            pass
        assert list(tmp_path.glob("parent/.patchwire-*/new"))
        process.kill()
    with write_atomically(tmp_path / next_output, lambda path: False) as temporary_path:
        write_output(temporary_path, "ours", True)
    assert not list(tmp_path.rglob(".patchwire-*"))


def test_output_killed_between_its_renames_is_restored(tmp_path):
    for name in (
        ".patchwire-0123abcd/new",
        ".patchwire-0123abcd/replaced/out",
        ".patchwire-settings",
    ):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text("ours")
    with write_atomically(tmp_path / "other", is_replaceable) as temporary_path:
        write_output(temporary_path, "ours", False)
    assert {path.name for path in tmp_path.iterdir()} == {"out", "other", ".patchwire-settings"}


def test_error_names_file_that_blocks_a_directory(tmp_path):
    (tmp_path / "a").write_text("thesis")
    with (
        pytest.raises(InputError, match="not a directory"),
        write_atomically(tmp_path / "a/b", is_replaceable),
    ):
        pass
