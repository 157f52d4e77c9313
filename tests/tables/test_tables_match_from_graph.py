"""The same data means the same as arrays and as tables."""

import numpy as np
import polars as pl
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from dgl_gt_datasets import from_graph, read_tables

POOLS = [
    [-1, 0, 1, None],
    [-2, -1, 0, 2, 10],
    [0.5, 2.0, -1.0, None],
    ["b", "a", "unknown", "NA", "A", None],
    ["10", "9", "-1", "n/a", "?"],
    ["yes", "No", "NA", ""],
]
OPTIONS = [{}, {"task": "multiclass"}, {"task": "regression"}, {"unlabelled": ["unknown", 0]}, {"as_class": [-1, "NA"]}]


def meaning(read):
    try:
        data = read()
    except ValueError as error:
        return str(error).replace("label column 'label'", "the label")
    edges = sorted(zip(*(each.tolist() for each in (*data.graph.edges(), data.graph.edata["weight"])), strict=True))
    names = data.class_names if data.has_classes else ()
    return data.task, data.metric, names, repr(data.labels.tolist()), data.directed, edges


@settings(max_examples=200)
@given(
    st.sampled_from(POOLS).flatmap(lambda pool: st.lists(st.sampled_from(pool), min_size=3, max_size=8)),
    st.dictionaries(st.tuples(st.integers(0, 2), st.integers(0, 2)), st.sampled_from([0.5, 2.0]), min_size=1),
    st.sampled_from(OPTIONS),
    st.booleans(),
)
def test_labels_and_edges(labels, weights, options, undirected):
    source, target = np.array(list(weights)).T
    matrix = scipy.sparse.coo_array((list(weights.values()), (source, target)), shape=(len(labels),) * 2)
    nodes = pl.DataFrame({"id": range(len(labels)), "label": labels})
    edges = pl.DataFrame({"source": source, "target": target, "weight": matrix.data})
    assert meaning(lambda: from_graph(matrix, labels, directed=False if undirected else None, **options)) == meaning(
        lambda: read_tables(nodes, edges, undirected=undirected, **options).skeleton
    )
