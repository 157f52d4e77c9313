"""``gps`` beside PyG's ``GPSConv`` with GINE and random-walk encodings, on zinc-12k. It needs RDKit.

    python benchmarks/molecules.py step                  # a training step at the same sizes
    python benchmarks/molecules.py error --minutes 20    # the mean absolute error after equal training time

The peer is the model of PyG's GPS example at GraphGPS's sizes for ZINC, with GraphGPS's optimiser, and it gets the same
atom and bond features. Its attention has no dropout, which would only slow so short a run. Its encodings are computed
before its clock starts, and ours after. Both keep the epoch with the best validation error.
"""

import argparse
import copy
import itertools
import math
import os
import time
import warnings

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import torch
import torch.nn.functional as F
from measure import race
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, GPSConv, global_add_pool
from torch_geometric.transforms import AddRandomWalkPE

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from dgl_gt.graph import structure_of
from dgl_gt.graph.build import select_graphs
from dgl_gt_datasets.downloads import data_root

HIDDEN, LAYERS, HEADS, STEPS, ENCODING, BATCH = 64, 10, 4, 20, 28, 32
OURS = {"weight_decay": 0.05, "num_layers": 6}  # on top of the defaults for molecules
MEMBER_EPOCHS = 100  # more time goes to more models, whose outputs are averaged


class PygGPS(nn.Module):
    def __init__(self, in_feats, edge_feats, layers):
        super().__init__()
        self.atoms, self.bonds = nn.Linear(in_feats, HIDDEN - ENCODING), nn.Linear(edge_feats, HIDDEN)
        self.walks = nn.Sequential(nn.BatchNorm1d(STEPS), nn.Linear(STEPS, ENCODING))
        self.convs = nn.ModuleList(GPSConv(HIDDEN, GINEConv(mlp(HIDDEN, HIDDEN, HIDDEN)), HEADS) for _ in range(layers))
        self.head = mlp(HIDDEN, HIDDEN // 2, HIDDEN // 4, 1)

    def forward(self, batch):
        x, bonds = torch.cat([self.atoms(batch.x), self.walks(batch.pe)], 1), self.bonds(batch.edge_attr)
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.batch, edge_attr=bonds)
        return self.head(global_add_pool(x, batch.batch))


def mlp(*widths):
    return nn.Sequential(*[part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1])


def for_pyg(data):
    """The molecules as a list of ``Data``, with their encodings."""
    structure, encode = structure_of(data.graph), AddRandomWalkPE(STEPS, "pe")
    sizes, counts = structure.sizes.tolist(), data.graph.batch_num_edges().tolist()
    edges = structure.keys[torch.stack(data.graph.edges())].split(counts, 1)
    parts = data.features.split(sizes), edges, data.edge_features.split(counts), data.labels[:, None]
    return [encode(Data(x, ends.contiguous(), bonds, y)) for x, ends, bonds, y in zip(*parts, strict=True)]


def descend(model, optimizer, outputs, labels):
    optimizer.zero_grad()
    F.l1_loss(outputs, labels).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()


def step_race(data, size):
    """Making a shuffled batch, forward, backward, clipping and AdamW."""
    widths = data.features.shape[1], data.edge_features.shape[1]
    sizes = {"hidden": HIDDEN, "num_layers": LAYERS, "num_heads": HEADS, "ffn_hidden": 2 * HIDDEN, "walk_steps": STEPS}
    ours = zoo.build("gps", in_feats=widths[0], edge_feats=widths[1], out_feats=1, readout="sum", **sizes)
    peer, whole = PygGPS(*widths, LAYERS), structure_of(data.graph)
    optimizers = {model: torch.optim.AdamW(model.parameters(), 1e-4, fused=True) for model in (ours, peer)}
    batches = itertools.chain.from_iterable(itertools.repeat(DataLoader(for_pyg(data), size, shuffle=True)))

    def our_step():
        members = torch.randperm(len(data))[:size]
        batch, nodes = select_graphs(data.graph, members)
        whole.share_with(batch, members)
        outputs = ours(batch, data.features[nodes], data.edge_features[batch.edata[dgl.EID]])
        descend(ours, optimizers[ours], outputs, data.labels[members])

    def peer_step():
        batch = next(batches)
        descend(peer, optimizers[peer], peer(batch), batch.y)

    (mine, _), (theirs, _) = race({"ours": our_step, "PyG": peer_step}).values()
    print(f"| {size} | {1e3 * mine:.1f} | {1e3 * theirs:.1f} | {theirs / mine:.1f}x |", flush=True)


def train_peer(data, seconds, layers):
    """A warm-up and a cosine over the time allowed. Gives the epochs, the seconds, and the two errors."""
    split = data.splits[0]
    train, val, test = (for_pyg(data.take(rows)) for rows in (split.train, split.val, split.test))
    val, test = (list(DataLoader(part, 128)) for part in (val, test))
    model = PygGPS(data.features.shape[1], data.edge_features.shape[1], layers)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=1e-5, fused=True)

    @torch.no_grad()
    def error(batches):
        return float(torch.cat([model.eval()(batch) - batch.y for batch in batches]).abs().mean())

    start, best, epochs = time.perf_counter(), (math.inf, None), 0
    while time.perf_counter() < start + seconds:
        model.train()
        for batch in DataLoader(train, BATCH, shuffle=True):
            if (done := (time.perf_counter() - start) / seconds) >= 1:
                break
            optimizer.param_groups[0]["lr"] = 1e-3 * min(1, done / 0.025) * math.cos(math.pi / 2 * done) ** 2
            descend(model, optimizer, model(batch), batch.y)
            epochs += batch.num_graphs / len(train)
        best = min(best, (error(val), copy.deepcopy(model.state_dict())), key=lambda each: each[0])
    spent = time.perf_counter() - start
    model.load_state_dict(best[1])
    return f"{epochs:.1f}", spent, best[0], error(test)


def train_ours(molecules, seconds, seed):
    """The schedule needs its epochs beforehand, so a short run first measures one. That run's weights are dropped."""
    ends, options = [], {**OURS, "seed": seed}
    zoo.train(molecules, "gps", epochs=3, callback=lambda _: ends.append(time.perf_counter()), **options)
    epochs, start = max(1, int(0.95 * seconds / ((ends[-1] - ends[0]) / 2))), time.perf_counter()
    members = max(1, round(epochs / MEMBER_EPOCHS))
    found = zoo.train(molecules, "gps", epochs=epochs // members, members=members, **options).metrics
    return f"{members} x {epochs // members}", time.perf_counter() - start, found["val"], found["test"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["step", "error"])
    parser.add_argument("--minutes", type=float, default=20, help="for each contender")
    parser.add_argument("--only", choices=["gps", "PyG"])
    parser.add_argument("--peer-layers", type=int, default=LAYERS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    torch.manual_seed(args.seed)
    molecules = datasets.read_molecules(data_root(None) / "molecules" / "zinc-12k.csv.gz", label="score", metric="mae")
    data = molecules.skeleton
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    if args.job == "step":
        print("| Batch | Ours, ms | PyG, ms | Speed-up |\n" + "|---" * 4 + "|")
        for size in (BATCH, 4 * BATCH):
            step_race(data.take(data.splits[0].train[:2048]), size)
        return
    runs = {
        "gps": lambda: train_ours(molecules, 60 * args.minutes, args.seed),
        "PyG": lambda: train_peer(data, 60 * args.minutes, args.peer_layers),
    }
    print("| Model | Epochs | Seconds | Validation error | Test error |\n" + "|---" * 5 + "|")
    for name in [args.only] if args.only else runs:
        print("| {} | {} | {:.0f} | {:.4f} | {:.4f} |".format(name, *runs[name]()), flush=True)


if __name__ == "__main__":
    main()
