"""Named data sets, downloaded from a local test server."""

import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from patchwire.errors import InputError
from patchwire.model import load_data
from patchwire.model.data import named_sets

IMAGE_FILE_NAME = "train-images-idx3-ubyte.gz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        _, mirror, name = self.path.split("/")
        body = self.server.files[name]
        response = {"login": b"<html>Sign in</html>", "truncated": body[:-10]}.get(mirror, body)
        self.send_response(404 if mirror == "missing" else 200)
        self.send_header("Content-Length", len(body if mirror == "truncated" else response))
        self.end_headers()
        self.wfile.write(response)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("PATCHWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(named_sets, "DOWNLOADS", {})
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


PUBLISHED_DOWNLOADS = named_sets.DOWNLOADS


def serve_data_set(server, name, files, *mirrors):
    server.files = files
    named_sets.DOWNLOADS[name] = replace(
        PUBLISHED_DOWNLOADS[name],
        mirrors=tuple(f"http://127.0.0.1:{server.server_port}/{mirror}/" for mirror in mirrors),
        sha256={
            file: hashlib.sha256(files[file]).hexdigest()
            for file in PUBLISHED_DOWNLOADS[name].sha256
        },
    )


@pytest.fixture
def files(digits, save_idx, tmp_path):
    save_idx(tmp_path / "served", digits[0][:20], digits[1][:20])
    save_idx(tmp_path / "served", digits[0][20:30], digits[1][20:30], "t10k")
    return {path.name: path.read_bytes() for path in (tmp_path / "served").iterdir()}


def test_each_file_is_downloaded_once(server, files, digits):
    serve_data_set(server, "mnist", files, "good")
    for _ in range(2):
        np.testing.assert_array_equal(
            load_data("MNIST").splits.train().sources[..., 0], digits[0][:20]
        )
    assert sorted(server.requested_paths) == [
        f"/good/{IMAGE_FILE_NAME}",
        "/good/train-labels-idx1-ubyte.gz",
    ]


def test_fashion_has_class_names(server, files):
    serve_data_set(server, "fashion-mnist", files, "good")
    assert load_data("fashion-mnist").splits.test().classes[9] == "Ankle boot"


@pytest.mark.parametrize(
    ("mirror", "message"),
    [("login", "wrong checksum"), ("missing", "status 404"), ("truncated", "no response")],
)
def test_invalid_response_is_not_cached_and_the_next_mirror_is_tried(
    mirror, message, server, files, tmp_path
):
    serve_data_set(server, "mnist", files, mirror)
    with pytest.raises(InputError, match=f"(?s){message}.*mnist-5k needs no download"):
        load_data("mnist").splits.train()
    assert not list((tmp_path / "cache/data/mnist").iterdir())
    serve_data_set(server, "mnist", files, mirror, "good")
    assert len(load_data("mnist").splits.train()) == 20


def test_corrupt_cache_file_is_downloaded_again(server, files, tmp_path):
    serve_data_set(server, "mnist", files, "good")
    load_data("mnist").splits.train()
    (cache_path := tmp_path / "cache/data/mnist" / IMAGE_FILE_NAME).write_bytes(b"damaged")
    assert len(load_data("mnist").splits.train()) == 20
    assert cache_path.read_bytes() == files[IMAGE_FILE_NAME]


def test_cifar10_is_read_from_its_archive(server):
    members = {
        "batches.meta.txt": b"airplane\nautomobile\n",
        "data_batch_1.bin": bytes(3073) + b"\1" * 3073,
        "test_batch.bin": b"\1" + b"\x80" * 3072,
    }
    with tarfile.open(fileobj=(archive_bytes := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    serve_data_set(server, "cifar10", {"cifar-10-binary.tar.gz": archive_bytes.getvalue()}, "good")
    splits = load_data("cifar10").splits
    assert splits.train().classes == ("airplane", "automobile")
    assert splits.test().classes == ("automobile",)
    np.testing.assert_array_equal(splits.test().sources, np.full((1, 32, 32, 3), 128))


def test_mnist_5k_classes_are_interleaved(digits):
    images, labels = digits
    assert images.shape == (5000, 28, 28)
    assert labels.tolist() == list(range(10)) * 500
