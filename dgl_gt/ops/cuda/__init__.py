"""Triton kernels for tensors on a CUDA device. Import this package only then: Triton may be missing otherwise.

Every kernel is a pass over the rows of a CSR pattern. ``partition`` cuts the rows into segments of bounded length,
``launch`` deals the segments out to programs, and ``merge`` joins the results of rows that were cut. Nothing is added
atomically, so results are the same from run to run.

Shapes: R rows, C columns, P pairs, H heads, D head width, K kinds of pair, F features.
"""

from dgl_gt._runtime.devices import check_triton

check_triton()
