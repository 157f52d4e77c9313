import json

import networkx as nx
import numpy as np
import pytest
import torch

from dgl_gt.summary import degree_summary, summarize
from dgl_gt_datasets import from_graph


def test_repeats_and_loops_do_not_count():
    data = from_graph(([0, 0, 1, 2, 3], [1, 1, 0, 0, 3]), [0, 1, 0, 1, 0])
    assert degree_summary(data.graph) == {"nodes": 5, "edges": 3, "mean_degree": 0.6, "isolated_share": 0.4}


def test_figures_match_networkx():
    rng = np.random.default_rng(0)
    edges, labels = rng.integers(55, size=(150, 2)), rng.integers(-1, 3, size=60)
    summary = json.loads(json.dumps(summarize(from_graph(edges, labels)), allow_nan=False))

    directed = nx.empty_graph(60, nx.DiGraph)
    directed.add_edges_from((u, v) for u, v in edges.tolist() if u != v)
    nx.set_node_attributes(directed, dict(enumerate(labels.tolist())), "label")
    graph = directed.to_undirected()
    degrees, labelled = [degree for _, degree in graph.degree], graph.subgraph(np.flatnonzero(labels >= 0).tolist())
    expected = {
        "edges": directed.number_of_edges(),
        "isolated_share": nx.number_of_isolates(graph) / 60,
        "median_degree": np.median(degrees),
        "max_degree": max(degrees),
        "two_hop_pairs": sum(len(near) for _, near in nx.all_pairs_shortest_path_length(graph, 2)),
        "two_hop_pairs_directed": sum(len(near) for _, near in nx.all_pairs_shortest_path_length(directed, 2)),
        "labelled": len(labelled),
        "homophily": np.mean([labels[u] == labels[v] for u, v in labelled.edges]),
        "adjusted_homophily": nx.attribute_assortativity_coefficient(labelled, "label"),
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)
    assert summary["class_counts"] == {str(label): (labels == label).sum() for label in range(3)}


@pytest.mark.parametrize(("labels", "counts"), [([[1, 0], [1, np.nan]], {"0": 2, "1": 0}), ([0.5, 1.5], None)])
def test_sets_of_graphs(labels, counts):
    path = np.array([[0, 1], [1, 2], [2, 3]])
    summary = summarize(from_graph([path, path], labels, directed=False))
    assert (summary["graphs"], summary["edges"], summary["two_hop_pairs"]) == (2, 12, 28)
    assert (summary["class_counts"], summary["homophily"], summary["two_hop_pairs_directed"]) == (counts, None, None)


@pytest.mark.parametrize(("nodes", "homophily"), [([], None), ([2], None), ([0, 1], 1)])
def test_undefined_figures_are_none(nodes, homophily):
    data = from_graph(([0], [1]), [0, 0, 1]).keep_nodes(torch.tensor(nodes, dtype=torch.int64))
    summary = json.loads(json.dumps(summarize(data), allow_nan=False))
    assert (summary["homophily"], summary["adjusted_homophily"]) == (homophily, None)
