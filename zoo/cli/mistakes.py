"""Telling what a user can mend from a bug."""

import dis
import traceback

from zoo.runs.errors import is_out_of_memory

_PACKAGES = ("zoo", "dgl_gt", "dgl_gt_datasets")


def message_for_user(error: Exception) -> str | None:
    """What to print in place of a traceback, or None for a bug, whether ours, a library's or in a user's model."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if "dgl_gt._runtime.dgl_import" in modules:
        return f"DGL cannot be imported ({type(error).__name__}: {error}). Reinstall dgl-gt in a new environment."
    if isinstance(error, OSError | MemoryError):
        return str(error) or type(error).__name__
    if isinstance(error, RuntimeError) and is_out_of_memory(error):
        return f"out of memory. Use a smaller fraction or a narrower model. ({error})"
    # A compiled function has no frame, so its error ends in ours too, but not at a `raise`.
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    at_raise = last is not None and frames[-1].f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    deliberate = at_raise and modules[-1].partition(".")[0] in _PACKAGES
    return str(error) if deliberate and isinstance(error, ValueError | FloatingPointError) else None
