import http.server
import io
import os
import pickle
import shutil
import socket
import ssl
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.io

import dgl_gt_datasets as datasets
from dgl_gt.splits import make_split
from dgl_gt.summary import summarize
from dgl_gt_datasets import downloads


@pytest.fixture
def toy_zip(tmp_path_factory, write, tu_files):
    return write(tmp_path_factory.mktemp("served") / "Toy.zip", tu_files).read_bytes()


@pytest.fixture
def texas_mat():
    stream = io.BytesIO()
    scipy.io.savemat(stream, {"edge_index": [[0], [1]], "label": [0, 1, 2], "node_feat": np.eye(3)})
    return stream.getvalue()


def files_under(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_a_set_is_downloaded_once(tmp_path, mirror, toy_zip):
    mirror.files["tu/Toy.zip"] = toy_zip
    for name in ("tu:Toy", "toy"):
        assert datasets.load(name, tmp_path / "new/root").labels.tolist() == [1, 0, 0, 1]
    assert (mirror.asked, files_under(tmp_path)) == (["tu/Toy.zip"], ["new/root/tu/Toy.zip"])


def test_progress_shows_on_a_terminal(tmp_path, mirror, toy_zip, capsys, monkeypatch):
    mirror.files["tu/Toy.zip"] = toy_zip
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    datasets.load("tu:Toy", tmp_path)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "path"), [("tu:Toy", "tu/Toy.zip"), ("texas", "linkx/texas.mat")])
@pytest.mark.parametrize("fault", ["HTML page", "empty", "broke off", "damaged", "404"])
def test_a_bad_answer_is_not_kept(tmp_path, mirror, toy_zip, texas_mat, name, path, fault):
    whole = texas_mat if name == "texas" else toy_zip
    answers = {"HTML page": b"\n<!DOCTYPE html><html>Quota exceeded", "empty": b""}
    if fault != "404":
        mirror.files[path] = answers.get(fault, whole[: len(whole) // 2])
    mirror.withheld = len(whole) // 2 if fault == "broke off" else 0
    with pytest.raises(OSError, match=f"could not download .*{fault}") as error:
        datasets.load(name, tmp_path)
    assert files_under(tmp_path) == []
    assert ".partial" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "address", "path"),
    [
        ("reddit-binary", "https://www.chrsmrrs.com/graphkerneldatasets/REDDIT-BINARY.zip", "tu/REDDIT-BINARY.zip"),
        ("ptc-mr", "graphkerneldatasets/PTC_MR.zip", "tu/PTC_MR.zip"),
        ("arxiv-year", "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip", "ogb/arxiv.zip"),
        ("snap-patents", "id=1ldh23TSY1PwXia6dU0MYcpyEgX-w3Hia", "linkx/snap_patents.mat"),
        ("johns-hopkins55", "data/facebook100/Johns%20Hopkins55.mat", "linkx/facebook100/Johns Hopkins55.mat"),
        ("roman-empire", "raw/main/data/roman_empire.npz", "heterophilous/roman_empire.npz"),
    ],
)
def test_no_network_names_the_address_and_the_place(tmp_path, name, address, path):
    with pytest.raises(OSError, match="cannot be reached") as error:
        datasets.load(name, tmp_path)
    assert address in str(error.value) and str(tmp_path / path) in str(error.value)


def test_a_silent_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_READ_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DGL_GT_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(OSError, match="does not answer"):
            datasets.load("mutag", tmp_path)


@pytest.mark.parametrize(("failures", "asked"), [([503, 429], 3), ([503, 502, 500], 3), ([403], 1)])
def test_only_passing_failures_are_retried(tmp_path, mirror, toy_zip, failures, asked):
    mirror.files["tu/Toy.zip"], mirror.failures = toy_zip, list(failures)
    if len(failures) < asked:
        assert datasets.load("tu:Toy", tmp_path).labels.tolist() == [1, 0, 0, 1]
    else:
        with pytest.raises(OSError, match=f"the server answers {failures[-1]}"):
            datasets.load("tu:Toy", tmp_path)
    assert len(mirror.asked) == asked


def test_a_dead_proxy_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", os.environ["DGL_GT_MIRROR"])  # the closed loopback port
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OSError, match="the proxy cannot be reached"):
        datasets.load("mutag", tmp_path)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_untrusted_certificate_is_named(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.socket, server.timeout = context.wrap_socket(server.socket, server_side=True), 30
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        monkeypatch.setenv("DGL_GT_MIRROR", f"https://127.0.0.1:{server.server_port}")
        with pytest.raises(OSError, match=r"certificate is not trusted.*REQUESTS_CA_BUNDLE"):
            datasets.load("mutag", tmp_path)
        thread.join()


def test_another_file_than_the_pinned_one_is_not_kept(tmp_path, mirror, npz_arrays):
    np.savez(stream := io.BytesIO(), **npz_arrays)
    mirror.files["heterophilous/minesweeper.npz"] = stream.getvalue()
    with pytest.raises(OSError, match="not the published file"):
        datasets.load("minesweeper", tmp_path)
    assert files_under(tmp_path) == []


def test_the_real_files_pass_their_pins(tmp_path, mirror, real_root):
    for path in downloads._SHA256:
        mirror.files[path] = (real_root / path).read_bytes()
        downloads.fetch(tmp_path, downloads.Remote(path, ""), lambda _: None)
    assert files_under(tmp_path) == sorted(mirror.files)


def test_a_lost_drive_file_gets_advice(tmp_path, mirror):
    with pytest.raises(OSError, match=r"404.*reported gone"):
        datasets.load("pokec", tmp_path)


def test_a_missing_split_file_is_fetched_only_when_a_published_split_is_used(tmp_path, mirror, texas_mat):
    mirror.files["linkx/texas.mat"] = texas_mat
    datasets.load("texas", tmp_path)
    assert mirror.asked == ["linkx/texas.mat", "linkx/splits/texas-splits.npy"]
    data = pickle.loads(pickle.dumps(datasets.load("texas", tmp_path)))
    summarize(data)
    assert data.splits and len(mirror.asked) == 2
    with pytest.raises(OSError, match=r"texas-splits\.npy.*--split stratified"):
        make_split(data, "official")
    np.save(stream := io.BytesIO(), [{"train": np.array([2]), "valid": np.array([0]), "test": np.array([1])}])
    mirror.files["linkx/splits/texas-splits.npy"] = stream.getvalue()
    assert make_split(data, "official").train.tolist() == [2]
    assert datasets.load("texas", tmp_path).splits[0].test.tolist() == [1]
    assert len(mirror.asked) == 4


def test_a_set_without_published_splits_never_seeks_them(real_root, mirror):
    assert (datasets.load("reed98", real_root).splits, mirror.asked) == ((), [])


def test_without_features_their_file_is_not_downloaded(tmp_path, mirror, twitch_files):
    mirror.files |= {f"linkx/twitch/FR/{name}": text.encode() for name, text in twitch_files.items()}
    datasets.load("twitch-fr", tmp_path, features=False)
    assert [path.rpartition("_")[2] for path in mirror.asked] == ["target.csv", "edges.csv"]


def test_an_archive_writes_nothing(tmp_path, write, tu_files):
    write(tmp_path / "root/tu/Toy.zip", tu_files | {"../../../outside.txt": "text"})
    datasets.load("toy", tmp_path / "root")
    assert files_under(tmp_path) == ["root/tu/Toy.zip"]


def test_a_read_only_root_downloads_to_the_cache(tmp_path, mirror, toy_zip, monkeypatch):
    mirror.files["tu/Toy.zip"] = toy_zip
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # chmod would not bind a superuser
    for _ in range(2):
        datasets.load("tu:Toy", tmp_path)
    assert files_under(tmp_path) == []
    assert files_under(downloads.cache_root()) == mirror.asked == ["tu/Toy.zip"]


def test_importing_and_listing_open_no_connection():
    script = """
import sys, threading
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event)
        raise OSError(event)
sys.addaudithook(refuse)
import dgl_gt_datasets
dgl_gt_datasets.names()
print(threading.active_count(), sorted({"sklearn", "pooch", "polars", "pyarrow.csv"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1 []\n"


def test_facebook_pages_come_from_the_published_zip(tmp_path, mirror, write, edges_of):
    files = {
        "musae_facebook_target.csv": 'id,facebook_id,page_name,page_type\n1,7,"A, B",politician\n0,8,C,tvshow\n',
        "musae_facebook_edges.csv": "id_1,id_2\n0,1\n1,1\n",
        "musae_facebook_features.json": '{"0": [4713], "1": [2, 0]}',
    }
    mirror.files["snap/facebook_large.zip"] = write(tmp_path / "served/facebook_large.zip", files).read_bytes()
    data = datasets.load("facebook-pages", tmp_path)
    assert ([data.class_names[each] for each in data.labels], edges_of(data)) == (
        ["tvshow", "politician"],
        [(0, 1), (1, 0)],
    )
    assert data.features.nonzero().tolist() == [[0, 4713], [1, 0], [1, 2]]
