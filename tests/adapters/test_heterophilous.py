import numpy as np
import pytest

import dgl_gt_datasets as datasets


def save(root, name, arrays):
    (root / "heterophilous").mkdir()
    np.savez(root / "heterophilous" / f"{name.replace('-', '_')}.npz", **arrays)


@pytest.mark.parametrize(("name", "edges"), [("roman-empire", [(0, 2), (2, 0)]), ("squirrel-directed", [(0, 2)])])
def test_only_the_directed_sets_keep_one_direction(tmp_path, npz_arrays, edges_of, name, edges):
    save(tmp_path, name, npz_arrays)
    data = datasets.load(name, tmp_path)
    assert (edges_of(data), data.directed, data.metric) == (edges, len(edges) == 1, "roc-auc")
    assert [part.tolist() for part in vars(data.splits[0]).values()] == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("edges", [[0, 3]], "from 0 to 2, but row 1 has 3"),
        ("edges", [[0, 1, 2]], r"must be \[E, 2\]"),
        ("node_features", np.eye(2), "2 rows for 3 nodes"),
        ("node_labels", np.array([0, 1, None]), "allow_pickle=False"),
        ("val_masks", [[True, True, False]], "must not overlap"),
        ("val_masks", [[False, True]], "masks must be"),
    ],
)
def test_damage_is_named(tmp_path, npz_arrays, key, value, cause):
    save(tmp_path, "actor", npz_arrays | {key: value})
    with pytest.raises(ValueError, match=rf"actor\.npz.*{cause}"):
        datasets.load("actor", tmp_path)
