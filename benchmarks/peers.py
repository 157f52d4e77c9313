"""Our models written again in PyG and in stock DGL, on the same weights.

The architecture stands once, in plain torch. A peer supplies the sparse steps in its own fastest form. Peers get our
algebra (Horner's rule, probes that share one product, one linear map after the mean) and their patterns ready-made.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax, spmm, to_dense_batch

from dgl_gt import dgl
from dgl_gt import nn as ours
from dgl_gt.graph import structure_of
from dgl_gt.ops.shift import shift_of


class PygAttention(MessagePassing):
    """The message passing of ``TransformerConv``, without its linear maps."""

    def __init__(self):
        super().__init__(aggr="sum", node_dim=0)

    def forward(self, edge_index, q, k, v, scale=None):
        return self.propagate(edge_index, q=q, k=k, v=v, scale=scale)

    def message(self, q_i, k_j, v_j, scale, index, size_i):
        if scale is None:
            scores = (q_i * k_j).sum(-1) / math.sqrt(q_i.shape[-1])
        else:
            scores = ((q_i * k_j * scale).sum(-1) / math.sqrt(q_i.shape[-1])).clamp(-5, 5)
        return v_j * softmax(scores, index, num_nodes=size_i).unsqueeze(-1)


class PygEdgeAttention(MessagePassing):
    """The same with edge features, which stay narrow: ``TransformerConv`` would map each to a key and a value."""

    def __init__(self):
        super().__init__(aggr="sum", node_dim=0)

    def forward(self, edge_index, q, k, v, edges, mapped):
        return self.propagate(edge_index, q=q, k=k, v=v, edges=edges, mapped=mapped)

    def message(self, q_i, k_j, v_j, edges, mapped_i, index, size_i):
        scores = ((q_i * k_j).sum(-1) + (mapped_i * edges[:, None]).sum(-1)) / math.sqrt(q_i.shape[-1])
        weights = softmax(scores, index, num_nodes=size_i).unsqueeze(-1)
        return v_j * weights, edges[:, None] * weights

    def aggregate(self, inputs, index, dim_size):
        return scatter(inputs[0], index, 0, dim_size), scatter(inputs[1], index, 0, dim_size)


class PyG:
    """Sparse products on a CSR ``adj_t``, as PyG's guide to memory-efficient aggregation advises."""

    @staticmethod
    def shift(shift, device):
        pattern = shift.pattern.to(device)
        source, target = pattern.edges()
        values = torch.ones(len(source), device=device)
        for factors, end in ((shift.left, target), (shift.right, source)):
            values = values if factors is None else values * factors[end]
        adj_t = torch.sparse_csr_tensor(pattern.indptr, source, values, (pattern.num_rows,) * 2)
        transposed = adj_t.t().to_sparse_csr()

        class Product(torch.autograd.Function):
            """Keeps the transpose, which torch would make anew in every backward pass."""

            @staticmethod
            def forward(ctx, x):
                return spmm(adj_t, x)

            @staticmethod
            def backward(ctx, grad):
                return spmm(transposed, grad)

        return torch.compiler.disable(lambda x: Product.apply(x.flatten(1)).view_as(x))

    @staticmethod
    def attention(pattern, device):
        pattern, layer = pattern.to(device), PygAttention()
        edge_index, kinds = torch.stack(pattern.edges()), None if pattern.kinds is None else pattern.kinds.long()

        def attend(q, k, v, scale=None):  # the gradient of scale[kinds] would take seconds on a GPU
            return layer(edge_index, q, k, v, None if scale is None else scale.index_select(0, kinds))

        return attend

    @staticmethod
    def edge_attention(pattern, device):
        return functools.partial(PygEdgeAttention(), torch.stack(pattern.to(device).edges()))

    @staticmethod
    def dense(structure, device):
        if len(structure.sizes) == 1:
            return lambda *qkv: _fused(*(x[None] for x in qkv))[0]
        owners, graphs, largest = structure.owners.to(device), len(structure.sizes), int(structure.sizes.max())

        def attend(*qkv):
            padded = [to_dense_batch(x, owners, batch_size=graphs, max_num_nodes=largest) for x in qkv]
            mask = padded[0][1]
            return _fused(*(x for x, _ in padded), mask[:, None, None])[mask]

        return attend

    @staticmethod
    def readout(structure, device):
        owners = structure.owners.to(device)
        return lambda x: scatter(x, owners, 0, len(structure.sizes), "mean")


def _fused(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask).transpose(1, 2)


class StockDGL(PyG):
    """``dgl.ops``. DGL has no dense attention of its own, so that is padded as in PyG."""

    @staticmethod
    def shift(shift, device):
        graph = dgl.graph(shift.pattern.edges(), num_nodes=shift.pattern.num_rows)

        def scaled(x, factors):
            return x if factors is None else x * factors[:, None]

        return lambda x: scaled(dgl.ops.copy_u_sum(graph, scaled(x.flatten(1), shift.right)), shift.left).view_as(x)

    @staticmethod
    def attention(pattern, device):
        graph = dgl.graph(pattern.edges(), num_nodes=pattern.num_rows)
        kinds = None if pattern.kinds is None else pattern.kinds.long()

        def attend(q, k, v, scale=None):
            if scale is None:
                scores = dgl.ops.u_dot_v(graph, k, q) / math.sqrt(q.shape[-1])
            else:
                products = dgl.ops.e_dot_v(graph, dgl.ops.u_mul_e(graph, k, scale[kinds]), q)
                scores = (products / math.sqrt(q.shape[-1])).clamp(-5, 5)
            return dgl.ops.u_mul_e_sum(graph, v, dgl.ops.edge_softmax(graph, scores))

        return attend

    @staticmethod
    def edge_attention(pattern, device):
        graph = dgl.graph(pattern.edges(), num_nodes=pattern.num_rows)

        def attend(q, k, v, edges, mapped):
            scores = dgl.ops.u_dot_v(graph, k, q) + dgl.ops.e_dot_v(graph, edges[:, None], mapped)
            weights = dgl.ops.edge_softmax(graph, scores / math.sqrt(q.shape[-1]))
            return dgl.ops.u_mul_e_sum(graph, v, weights), dgl.ops.copy_e_sum(graph, weights * edges[:, None])

        return attend

    @staticmethod
    def readout(structure, device):
        return lambda x: dgl.ops.segment_reduce(structure.sizes, x, "mean")


def edge_attention_of(peer, pattern, device):
    """Attention with edge features by our algebra: the maps are applied once a node, each as one matrix product."""
    attend = peer.edge_attention(pattern, device)

    def forward(q, k, v, edges, maps):
        keys, values = (torch.block_diag(*each.unbind(1)) for each in maps)
        out, mixed = attend(q, k, v, edges, (q.flatten(1) @ keys.T).unflatten(1, (q.shape[1], -1)))
        return torch.addmm(out.flatten(1), mixed.flatten(1), values).view_as(q)

    return forward


def _linear(layer, x):
    y = F.linear(x, layer.weight, layer.bias)
    return F.dropout(y.relu() if layer.relu else y, layer.dropout, layer.training)


def _rowwise(layer, x):
    x = x if layer.norm is None else layer.norm(x)
    return F.dropout(x.relu() if layer.relu else x, layer.dropout, layer.training)


def _filter(layer, shifts, x):
    own, taps = (0, layer.weight) if layer.loops else (F.linear(x, layer.weight[0]), layer.weight[1:])
    y = own + layer.bias
    for shift, weights in zip(shifts, taps.split(layer.order), strict=True):
        if layer.in_feats < layer.out_feats:
            power = x
            for weight in weights:
                power = shift(power)
                y = y + F.linear(power, weight)
        else:
            inner = F.linear(x, weights[-1])
            for k in range(layer.order - 2, -1, -1):
                inner = F.linear(x, weights[k]) + shift(inner)
            y = y + shift(inner)
    return y


def _stack(stack, shifts, x):
    for depth, (layer, activation) in enumerate(zip(stack.filters, stack.activations, strict=True)):
        y = _rowwise(activation, _filter(layer, shifts, x))
        x = x + y if stack.residual and depth else y
    return x


def _block(block, attends, x):
    h, parts = _rowwise(block.norm1, x) if block.pre_norm else x, []
    extra = [block.attention.kind_scale] if isinstance(block.attention, ours.ExphormerAttention) else []
    for heads, attend in zip(block.attention.heads, attends, strict=True):
        q, k, v = (F.linear(h, weight).unflatten(1, (heads.num_heads, -1)) for weight in heads.qkv)
        parts.append(_linear(heads.out, attend(q, k, v, *extra).flatten(1)))
    x = x + _rowwise(block.merge, functools.reduce(torch.add, parts))
    x = x if block.pre_norm else _rowwise(block.norm1, x)
    h = _linear(block.ffn.up, _rowwise(block.norm2, x) if block.pre_norm else x)
    x = x + _linear(block.ffn.down, h)
    return x if block.pre_norm else _rowwise(block.norm2, x)


def _attends(peer, layer, structure, device):
    if isinstance(layer, ours.DenseAttention):
        return [peer.dense(structure, device)]
    if isinstance(layer, ours.ExphormerAttention):
        return [peer.attention(structure.interactions(layer.direction, layer.expander_degree, layer.seed), device)]
    return [peer.attention(structure.neighborhoods(flow, layer.hops), device) for flow in layer.flows]


def rewrite(model, peer, graph, device):
    """``model`` on ``graph`` as a function of the features and RPEARL's probes, with the peer's sparse steps."""
    structure, encoding = structure_of(graph), getattr(model, "encoding", None)
    stack = model.stack if isinstance(model, ours.FilterNetwork) else encoding and encoding.gnn
    shifts, attends, readout = [], [], peer.readout(structure, device)
    if stack is not None:
        first = stack.filters[0]
        shifts = [
            peer.shift(shift_of(structure, f, first.aggregation, device, first.loops), device) for f in first.flows
        ]
    if not isinstance(model, ours.FilterNetwork):
        attends = _attends(peer, model.blocks[0].attention, structure, device)
    graphs = len(structure.sizes)

    def forward(x, probes):
        if isinstance(model, ours.FilterNetwork):
            h = _stack(stack, shifts, x)
        else:
            h = _linear(model.input, x)
            if encoding is not None:
                h = h + _rowwise(encoding.normalize, _linear(encoding.project, _stack(stack, shifts, probes).mean(1)))
            if isinstance(model, ours.Exphormer):
                h = torch.cat([h, model.virtual.expand(graphs, -1)])
            for block in model.blocks:
                h = _block(block, attends, h)
            h = h[: len(x)] if isinstance(model, ours.Exphormer) else _rowwise(model.norm, h)
        if model.readout is None:
            return _linear(model.head, h)
        return _linear(model.head[2], _linear(model.head[0], readout(h)).relu())

    return forward
