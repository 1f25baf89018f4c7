"""Makes b3db.npz: B3DB's molecules as graphs, with 32 binary labels each.

The first label is B3DB's: whether the molecule crosses the blood-brain barrier. RDKit computes the
others, which say whether it contains a certain substructure.

Needs pandas and rdkit (made with 2026.09.3). Atoms and bonds have the Open Graph Benchmark's
features, as in ogbg-molpcba.
"""

import hashlib
import io
from collections import defaultdict

import carriers
import numpy as np
import pandas as pd
from rdkit import Chem
from rdkit.Chem import MACCSkeys
from rdkit.Chem.Scaffolds import MurckoScaffold

WHEEL = carriers.Wheel(
    "qc-b3db", "1.1.1", "c929f601951e4b0ed56326c94d2cdc2f6b0c24711fbc1e0d7f67e88e330fc959"
)
MEMBER = "B3DB/B3DB_classification.tsv"
HYBRIDISATIONS = {"SP": 0, "SP2": 1, "SP3": 2, "SP3D": 3, "SP3D2": 4}
BOND_TYPES = {"SINGLE": 0, "DOUBLE": 1, "TRIPLE": 2, "AROMATIC": 3}
SUBSTRUCTURES = 31


def atom_features(atom: Chem.Atom) -> list[int]:
    return [
        atom.GetAtomicNum() - 1,
        int(atom.GetChiralTag()),
        atom.GetTotalDegree(),
        atom.GetFormalCharge() + 5,
        atom.GetTotalNumHs(),
        atom.GetNumRadicalElectrons(),
        HYBRIDISATIONS.get(str(atom.GetHybridization()), 5),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    ]


def bond_features(bond: Chem.Bond) -> list[int]:
    kind = BOND_TYPES.get(str(bond.GetBondType()), 4)
    return [kind, int(bond.GetStereo()), bond.GetIsConjugated()]


def distinct_molecules(table: pd.DataFrame) -> list[tuple[Chem.Mol, bool]]:
    """One molecule per set of stereoisomers, with the set's majority label. Ties are dropped."""
    isomers = defaultdict(list)
    for smiles, label in zip(table["SMILES"], table["BBB+/BBB-"], strict=True):
        if (molecule := Chem.MolFromSmiles(smiles)) is not None:
            flat = Chem.MolToSmiles(molecule, isomericSmiles=False)
            isomers[flat].append((molecule, label == "BBB+"))
    votes = [(group[0][0], np.mean([label for _, label in group])) for group in isomers.values()]
    return [(molecule, share > 0.5) for molecule, share in votes if share != 0.5]


def scaffold_ids(molecules: list[Chem.Mol]) -> np.ndarray:
    """Numbers the molecules' Murcko scaffolds, in an order that is fixed but has no meaning."""
    scaffolds = [MurckoScaffold.MurckoScaffoldSmiles(mol=molecule) for molecule in molecules]
    hashes = [hashlib.sha256(scaffold.encode()).hexdigest() for scaffold in scaffolds]
    return np.unique(hashes, return_inverse=True)[1]


def substructure_labels(molecules: list[Chem.Mol]) -> np.ndarray:
    """Per molecule, the MACCS keys whose share of molecules is nearest to a third."""
    keys = np.array([list(MACCSkeys.GenMACCSKeys(molecule)) for molecule in molecules])
    nearest = np.argsort(np.abs(keys.mean(axis=0) - 1 / 3), kind="stable")[:SUBSTRUCTURES]
    return keys[:, np.sort(nearest)]


def main() -> None:
    flags = carriers.parse_flags(__doc__)
    table = pd.read_csv(io.BytesIO(carriers.read_member(WHEEL, MEMBER, flags.cache_dir)), sep="\t")
    molecules, labels = zip(*distinct_molecules(table), strict=True)
    atoms = [atom for molecule in molecules for atom in molecule.GetAtoms()]
    bonds = [bond for molecule in molecules for bond in molecule.GetBonds()]
    np.savez_compressed(
        flags.output_dir / "b3db.npz",
        atom_counts=np.array([molecule.GetNumAtoms() for molecule in molecules], np.uint8),
        bond_counts=np.array([molecule.GetNumBonds() for molecule in molecules], np.uint8),
        atoms=np.array([atom_features(atom) for atom in atoms], np.uint8),
        bonds=np.array([bond_features(bond) for bond in bonds], np.uint8),
        bond_ends=np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.uint8),
        labels=np.column_stack([labels, substructure_labels(list(molecules))]).astype(np.uint8),
        scaffolds=scaffold_ids(list(molecules)).astype(np.uint16),
    )


if __name__ == "__main__":
    main()
