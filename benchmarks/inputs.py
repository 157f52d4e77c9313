"""The graphs that the speed benchmarks run on, each with the direction that it is read in."""

import functools

import scipy.sparse
import torch

import dgl_gt_datasets as datasets
from dgl_gt.graph import make_graph
from dgl_gt.sampling import sample
from dgl_gt_datasets.downloads import data_root


@functools.cache
def _data(name):
    return datasets.load(name, features=False)


def _cnr():
    matrix = scipy.sparse.load_npz(data_root(None) / "graphs" / "cnr-2000.csr.npz").tocoo()
    return make_graph(matrix.row, matrix.col, matrix.shape[0])


def _threads(count):
    return _data("reddit-binary").take(torch.randperm(2000, generator=torch.Generator().manual_seed(0))[:count]).graph


def _part(name, fraction):
    return sample(_data(name), fraction=fraction).graph


INPUTS = {
    "arxiv": (lambda: _data("arxiv-year").graph, "undirected"),
    "arxiv-0.1": (lambda: _part("arxiv-year", 0.1), "undirected"),
    "arxiv-35k": (lambda: sample(_data("arxiv-year"), num_nodes=35_000, sampler="random-walk").graph, "undirected"),
    "cnr-2000": (_cnr, "forward"),
    "reddit-32": (lambda: _threads(32), "undirected"),
    "reddit-8": (lambda: _threads(8), "undirected"),
    "squirrel": (lambda: _data("squirrel-directed").graph, "both"),
    "squirrel-0.4": (lambda: _part("squirrel-directed", 0.4), "undirected"),
    "digits": (lambda: _data("digits").graph, "undirected"),
}
