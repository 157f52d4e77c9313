"""Files with seeded damage either load as a sound data set or give an error that names a file."""

import io

import numpy as np
import pytest
import scipy.io

import dgl_gt_datasets as datasets

TOKENS = [b"", b"", b"\n", b",", b"-", b"0", b"9", b".5", b"nan", b"1e99", b"9" * 9, b"9" * 30, b'"', b"\xff", b"\0"]
ROUNDS = 150


def damaged(content, rng):
    at = rng.integers(len(content) + 1)
    rest = b"" if rng.random() < 0.1 else content[at + rng.integers(3) :]
    return content[:at] + TOKENS[rng.integers(len(TOKENS))] + rest


def check(name, root, **options):
    try:
        data = datasets.load(name, root, **options)
    except (ValueError, FileNotFoundError) as error:
        assert str(root) in str(error)
    else:
        assert data.features.isfinite().all()
        assert not data.has_classes or -1 <= data.labels.min() <= data.labels.max() < data.num_classes
        assert data.graph.batch_num_edges().sum() == data.graph.num_edges()


@pytest.mark.parametrize(
    ("name", "place", "fixture"),
    [
        ("toy", "tu/Toy", "tu_files"),
        ("ogbn-arxiv", "ogb/ogbn_arxiv", "arxiv_files"),
        ("arxiv-year", "ogb/ogbn_arxiv", "arxiv_files"),
        ("ogbg-molclintox", "ogb/ogbg_molclintox", "molecule_files"),
        ("twitch-fr", "linkx/twitch/FR", "twitch_files"),
    ],
)
def test_text_files(request, tmp_path, write, name, place, fixture):
    files, rng = request.getfixturevalue(fixture), np.random.default_rng(0)
    for member in rng.choice(list(files), ROUNDS):
        write(tmp_path / place, files | {member: damaged(files[member].encode(), rng)})
        check(name, tmp_path, features=rng.random() < 0.7)


def test_archives_and_split_files(tmp_path, write, tu_files, npz_arrays):
    npz, splits, mat = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.savez(npz, **npz_arrays)
    np.save(splits, [{"train": [0], "valid": [1], "test": [2]}])
    scipy.io.savemat(mat, {"edge_index": [[0], [1]], "label": [0, 1, 2], "node_feat": np.eye(3)})
    write(tmp_path, {"linkx/texas.mat": mat.getvalue()})
    rng = np.random.default_rng(0)
    for name, path, content in [
        ("toy", "tu/Toy.zip", write(tmp_path / "tu/Toy.zip", tu_files).read_bytes()),
        ("actor", "heterophilous/actor.npz", npz.getvalue()),
        ("texas", "linkx/splits/texas-splits.npy", splits.getvalue()),
    ]:
        for _ in range(ROUNDS):
            write(tmp_path, {path: damaged(content, rng)})
            check(name, tmp_path)
