"""Data sets by name."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dgl_gt import Dataset
from dgl_gt._runtime.checks import check_choice
from dgl_gt_datasets import facebook_pages, heterophilous, linkx, manifolds, ogb, synthetic, tu, twitch
from dgl_gt_datasets.arrays import constant_features
from dgl_gt_datasets.downloads import data_root

Adapter = Callable[[str, Path, bool], Dataset]  # (name, root, features)

_GENERATED: dict[str, Callable[..., Dataset]] = {
    "digits": synthetic.load_digits,
    "synthetic-threads": synthetic.load_threads,
    "sphere": manifolds.load_sphere,
    "torus": manifolds.load_torus,
}


def _canonical(name: str) -> str:
    return re.sub(r"[_ ]", "-", name.strip().lower())


def _adapters() -> dict[str, Adapter]:
    return {
        **{_canonical(stem): partial(tu.load_tu, stem) for stem in tu.SETS},
        **dict.fromkeys(ogb.NODE_SETS, ogb.load_papers),
        **dict.fromkeys(ogb.molecule_sets(), ogb.load_molecules),
        "facebook-pages": facebook_pages.load_pages,
        "arxiv-year": linkx.load_arxiv_year,
        **dict.fromkeys(linkx.MAT_SETS, linkx.load_mat),
        **{_canonical(school): partial(linkx.load_facebook, school) for school in linkx.SCHOOLS},
        **{f"twitch-{language.lower()}": partial(twitch.load_twitch, language) for language in twitch.LANGUAGES},
        **dict.fromkeys(heterophilous.SETS, heterophilous.load_heterophilous),
    }


def names() -> list[str]:
    """The built-in names, sorted. ``load`` also takes ``"tu:NAME"`` and the name of any set under ``ROOT/tu``."""
    return sorted([*_GENERATED, *_adapters()])


def load(name: str, root: str | os.PathLike[str] | None = None, features: bool = True, **options: Any) -> Dataset:
    """Load a data set by name, in any case, and download it if ``root`` lacks it.

    Args:
        root: the data folder, by default ``$DGL_GT_DATA`` and then the user's cache folder. It may be read-only.
        features: if false, no feature file is read and every node gets one constant feature.
        options: those of a generated set, such as ``num_nodes`` of ``sphere``.
    """
    key = _canonical(name)
    if key in _GENERATED:
        return replace(_generate(key, features, options), benchmark=True)
    folder = data_root(root)
    local = {_canonical(stem): partial(tu.load_tu, stem) for stem in tu.local_sets(folder)}
    adapters = _adapters()
    if key.startswith("tu:"):
        key, stem = key[3:], name.strip()[3:]
        stem = next((known for known in tu.SETS if _canonical(known) == key), stem)
        adapter: Adapter = local.get(key, partial(tu.load_tu, stem))
    else:
        adapters = {**local, **adapters}
        try:
            check_choice("data set", key, sorted([*_GENERATED, *adapters]))
        except ValueError as error:
            raise ValueError(f"{error} Any other TU set loads as 'tu:NAME', in the collection's spelling.") from None
        adapter = adapters[key]
    if options:
        raise ValueError(f"{key} takes no options, got {', '.join(options)}. To get a part of it, sample it.")
    return replace(adapter(key, folder, features), benchmark=True)


def _generate(name: str, features: bool, options: dict[str, Any]) -> Dataset:
    build = _GENERATED[name]
    for option in options:
        check_choice(f"{name} option", option, inspect.signature(build).parameters)
    data = build(**options)
    return data if features else replace(data, features=constant_features(data.graph.num_nodes()))
