import functools
import gzip
import http.server
import socket
import threading
import zipfile
from urllib.parse import unquote

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    """Every download goes to a loopback port that refuses connections, and the cache folder is a new one."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: cache / name)
    monkeypatch.setattr("dgl_gt_datasets.downloads._PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DGL_GT_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path[1:])
        self.server.asked.append(path)
        if self.server.failures:
            return self.send_error(self.server.failures.pop(0))
        if path not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[path]) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.files[path])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(offline, monkeypatch):
    """A loopback server of ``mirror.files``, which records the paths it is ``asked`` for."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.withheld, server.failures = {}, [], 0, []
        thread = threading.Thread(target=functools.partial(server.serve_forever, poll_interval=0.01))
        thread.start()
        monkeypatch.setenv("DGL_GT_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def write():
    """``write(path, {name: text})`` makes a folder, or a zip file if the path ends in ``.zip``."""

    def write(path, files):
        packed = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
        packed = {name: gzip.compress(text) if name.endswith(".gz") else text for name, text in packed.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in packed.items():
                    archive.writestr(zipfile.ZipInfo(f"{path.stem}//{name}"), content, zipfile.ZIP_DEFLATED)
        else:
            for name, content in packed.items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_bytes(content)
        return path

    return write


@pytest.fixture
def edges_of():
    return lambda data: sorted(zip(*(end.tolist() for end in data.graph.edges()), strict=True))


@pytest.fixture
def tu_files():
    """Four graphs. The first and last nodes are isolated, graphs 2 and 4 are empty, and one edge row is repeated."""
    return {
        "Toy_A.txt": "2, 3\n3, 2\n2, 3\n4, 5\n5, 4\n",
        "Toy_graph_indicator.txt": "1\n1\n1\n3\n3\n3\n",
        "Toy_graph_labels.txt": "1\n-1\n-1\n1\n",
        "Toy_node_labels.txt": "0, 7\n2, 7\n0, 9\n2, 9\n0, 7\n0, 7\n",
        "Toy_node_attributes.txt": " 0.5\n 1.5\n-2.0\n1e3\n4\n5\n",
    }


@pytest.fixture
def arxiv_files():
    return {
        "raw/edge.csv.gz": "1,0\n2,0\n3,2\n",
        "raw/num-node-list.csv.gz": "5\n",
        "raw/num-edge-list.csv.gz": "3\n",
        "raw/node-feat.csv.gz": "0.5,1\n-1,2\n0,3\n0.25,4\n8,5\n",
        "raw/node-label.csv.gz": "0\n39\n2\n2\n1\n",
        "raw/node_year.csv.gz": "2000\n2020\n2010\n2005\n2015\n",
        "split/time/train.csv.gz": "0\n3\n2\n",
        "split/time/valid.csv.gz": "4\n",
        "split/time/test.csv.gz": "1\n",
    }


@pytest.fixture
def molecule_files():
    return {
        "raw/edge.csv.gz": "0,1\n1,0\n",
        "raw/num-node-list.csv.gz": "2\n1\n2\n",
        "raw/num-edge-list.csv.gz": "1\n0\n1\n",
        "raw/node-feat.csv.gz": "5,0,4,5,2,0,2,0,1\n" * 5,
        "raw/graph-label.csv.gz": "1.0,\n,\n0.0,1.0\n",
        "mapping/mol.csv.gz": 'approved,"toxic, in trials",smiles,mol_id\n',
        "split/scaffold/train.csv.gz": "2\n",
        "split/scaffold/valid.csv.gz": "0\n",
        "split/scaffold/test.csv.gz": "1\n",
    }


@pytest.fixture
def twitch_files():
    return {
        "musae_FR_target.csv": "id,days,mature,views,partner,new_id\n"
        "7,1,True,3,False,2\n8,1,False,3,True,0\n8,1,False,3,True,0\n9,1,False,3,True,1\n",
        "musae_FR_edges.csv": "from,to\n0,2\n",
        "musae_FR_features.json": '{"2": [3169, 4, 4], "0": [], "1": [0], "3": [5]}',
    }


@pytest.fixture
def npz_arrays():
    masks = {f"{part}_masks": np.eye(3, dtype=bool)[[row]] for row, part in enumerate(("train", "val", "test"))}
    return {"node_features": np.eye(3), "node_labels": np.array([0, 1, 1]), "edges": np.array([[0, 2]]), **masks}
