import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import twinrec
from twinrec import TwinrecError
from twinrec.data.public import PUBLIC, DataSet, File
from twinrec.data.reading import read_test

TRAIN, TEST = "0 1 2 3\n1 2\n", "0 4\n1 1 3\n2\n"


def checksum(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


@pytest.fixture
def requests(tmp_path, write, monkeypatch):
    """Serve the data set `tiny` on loopback, and list the paths that are asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    write(TRAIN, "site/train.txt")
    write(TEST, "site/test.txt")
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    files = File("train.txt", 4, checksum(TRAIN)), File("test.txt", 3, checksum(TEST))
    monkeypatch.setitem(PUBLIC, "tiny", DataSet(f"http://127.0.0.1:{server.server_port}", *files))
    monkeypatch.setenv("TWINREC_CACHE", "cache")
    monkeypatch.setenv("TWINREC_DATA", "local")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield asked
    server.shutdown()
    server.server_close()


def test_a_name_is_downloaded_once_and_means_its_test_part_only_to_evaluate(requests):
    twinrec.read("tiny")
    model = twinrec.fit("tiny", "popular")
    assert (model.data["pairs"], requests) == (4, ["/train.txt"])
    assert model.evaluate("tiny")["pairs"] == 3


def test_a_wrong_download_is_refused_and_not_kept(requests, write):
    write("0 9\n", "site/train.txt")
    with pytest.raises(TwinrecError, match="published checksum"):
        twinrec.read("tiny")
    assert not list(Path("cache/tiny").iterdir())


def test_a_failed_download_says_where_to_put_a_copy(requests):
    Path("site/train.txt").unlink()
    with pytest.raises(TwinrecError, match=r"TWINREC_DATA/tiny/"):
        twinrec.read("tiny")


def test_a_local_copy_is_checked_and_used(requests, write):
    write(TRAIN, "local/tiny/train.txt")
    assert (twinrec.read("tiny").matrix.nnz, requests) == (4, [])
    write(TRAIN[:-2], "local/tiny/train.txt")
    with pytest.raises(TwinrecError, match="published checksum"):
        twinrec.read("tiny")


def test_an_unsplit_archive_is_counted_and_split_the_same_way_each_time(requests):
    with zipfile.ZipFile("site/all.zip", "w") as archive:
        archive.writestr("all/ratings.dat", "".join(f"{n % 2}::{n}::5\n" for n in range(20)))
    address = PUBLIC["tiny"].address
    PUBLIC["tiny"] = DataSet(address, File("all.zip", 20, member="all/ratings.dat"))
    train, test = twinrec.read("tiny"), read_test("tiny", {"options": {}})
    assert (train.matrix.nnz, test.matrix.nnz) == (16, 4)
    assert sorted([*train.item_ids.values, *test.item_ids.values]) == list(range(20))
    PUBLIC["tiny"] = DataSet(address, File("all.zip", 21, member="all/ratings.dat"))
    with pytest.raises(TwinrecError, match="20 rows where the published file has 21"):
        twinrec.read("tiny")


@pytest.mark.usefixtures("public_data")
@pytest.mark.parametrize(
    ("name", "counts"),
    [("yelp2018", [31_668, 38_048, 1_237_259]), ("gowalla", [29_858, 40_981, 810_128])],
)
def test_the_published_splits_train_and_recommend(name, counts):
    twinrec.fit(name, epochs=1, test=name, out="model")
    model = twinrec.load("model")
    assert [model.data[key] for key in ("users", "items", "pairs")] == counts
    test = model.summary["test"]
    assert test["metrics"]["recall@20"] > 2.5 * test["popular"]["recall@20"]
    assert len(model.recommend(0)) == 10
