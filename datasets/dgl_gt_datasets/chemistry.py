"""Atoms and bonds as features, in OGB's categories, and molecules from SMILES through RDKit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.dgl_import import without_version_check
from dgl_gt.graph.build import make_graph
from dgl_gt_datasets.arrays import one_hot

# All that OGB's categories depend on. Few atoms and bonds differ in these, so each kind is looked up once.
_OF_ATOMS = (
    *("GetAtomicNum", "GetChiralTag", "GetTotalDegree", "GetFormalCharge", "GetTotalNumHs"),
    *("GetNumRadicalElectrons", "GetHybridization", "GetIsAromatic", "IsInRing"),
)
_OF_BONDS = ("GetBondType", "GetStereo", "GetIsConjugated")
_SYMBOLS = (  # noqa: SIM905
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr Nb "
    "Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I"
).split()


def categories() -> ModuleType:
    """OGB's module of atom and bond categories."""
    with without_version_check():
        from ogb.utils import features

    return features


def atom_widths() -> list[int]:
    return categories().get_atom_feature_dims()


def bond_widths() -> list[int]:
    return categories().get_bond_feature_dims()


def element_of(atom: Tensor) -> str:
    """From a row of features."""
    number = int(atom[: atom_widths()[0]].argmax()) + 1
    return _SYMBOLS[number - 1] if number <= len(_SYMBOLS) else f"element {number} "


def bond_type_of(bond: Tensor) -> str:
    """From a row of features."""
    return categories().allowable_features["possible_bond_type_list"][int(bond[: bond_widths()[0]].argmax())].lower()


def has_chemistry(data: Dataset) -> bool:
    """Whether its features are the categories of atoms and bonds."""
    if data.level != "graph" or data.edge_features is None:
        return False
    return (data.features.shape[1], data.edge_features.shape[1]) == (sum(atom_widths()), sum(bond_widths()))


def molecule_graph(bonds: np.ndarray, sizes: np.ndarray) -> tuple[DGLGraph, np.ndarray]:
    """The batch with each of the ``[bonds, 2]`` both ways, in ascending order, and the bond of each stored edge."""
    source, target = np.concatenate([bonds, bonds[:, ::-1]]).T
    first = np.unique(source << 32 | target, return_index=True)[1]
    return make_graph(source[first], target[first], int(sizes.sum()), sizes=sizes), first % max(1, len(bonds))


@dataclass(frozen=True)
class Parsed:
    """The molecules that could be read, and by its place why each other could not."""

    graph: DGLGraph
    atoms: Tensor
    bonds: Tensor
    scaffolds: list[str]
    failures: dict[int, str]


class _Kinds:
    """Collects atoms or bonds as indices into their distinct kinds."""

    def __init__(self, getters: Sequence[Callable[[Any], Any]], describe: Callable[[Any], list[int]]) -> None:
        self.getters, self.describe = getters, describe
        self.index: dict[tuple[Any, ...], int] = {}
        self.codes: list[list[int]] = []
        self.found: list[int] = []

    def add(self, items: list[Any]) -> None:
        for item, key in zip(items, zip(*(map(get, items) for get in self.getters), strict=True), strict=True):
            if key not in self.index:
                self.index[key] = len(self.codes)
                self.codes.append(self.describe(item))
            self.found.append(self.index[key])

    def features(self, widths: list[int]) -> Tensor:
        kinds = one_hot(np.array(self.codes, np.int64).reshape(-1, len(widths)), widths)
        return kinds.index_select(0, torch.from_numpy(np.array(self.found, np.int64)))


def parse_smiles(texts: Iterable[str | None], scaffolds: bool) -> Parsed:
    """Read SMILES, and if asked each molecule's Bemis-Murcko scaffold."""
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        raise ValueError("reading SMILES needs RDKit. Install it with: pip install rdkit") from error

    options: Any = Chem.SmilesParserParams()
    options.parseName = False  # or "CC O" would be ethane, named O
    atoms = _Kinds([getattr(Chem.Atom, name) for name in _OF_ATOMS], categories().atom_to_feature_vector)
    bonds = _Kinds([getattr(Chem.Bond, name) for name in _OF_BONDS], categories().bond_to_feature_vector)
    starts: list[int] = []
    ends: list[int] = []
    sizes, counts, cores, failures = [], [], [], {}
    with rdBase.BlockLogs():
        for place, text in enumerate(texts):
            molecule = Chem.MolFromSmiles(text, options) if text and text.isascii() else None
            if molecule is None or not molecule.GetNumAtoms():
                raw = Chem.MolFromSmiles(text or "", sanitize=False)
                problems = [each.Message() for each in Chem.DetectChemistryProblems(raw)] if raw else []
                failures[place] = problems[0].strip() if problems else "it is no SMILES" if text else "it is empty"
                continue
            sizes.append(molecule.GetNumAtoms())
            counts.append(molecule.GetNumBonds())
            atoms.add(list(map(molecule.GetAtomWithIdx, range(sizes[-1]))))  # RDKit's own iterators are much slower
            bonds.add(own := list(map(molecule.GetBondWithIdx, range(counts[-1]))))
            starts += map(Chem.Bond.GetBeginAtomIdx, own)
            ends += map(Chem.Bond.GetEndAtomIdx, own)
            if scaffolds:
                cores.append(Chem.MolToSmiles(Chem.MurckoDecompose(molecule), isomericSmiles=False))
    size = np.array(sizes, np.int64)
    pairs = np.array([starts, ends], np.int64).T + np.repeat(size.cumsum() - size, counts)[:, None]
    graph, origins = molecule_graph(pairs, size)
    return Parsed(graph, atoms.features(atom_widths()), bonds.features(bond_widths())[origins], cores, failures)
