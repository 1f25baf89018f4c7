"""The Open Graph Benchmark's pcba.zip, filled with B3DB's real molecules."""

import gzip
import zipfile

import numpy as np

from algoperf_like._workloads.gnn.packing import Graph
from algoperf_like._workloads.shared.arrays import load_arrays

SMALL_MODEL = {
    "model.encoder_width": 4,
    "model.width": 4,
    "model.rounds": 1,
    "row_graphs": 8,
    "batch_size": 16,
    "eval_batch_size": 4,
}
TRAIN, HELD_OUT = 200, 40


def molecules(count):
    """Each has B3DB's 32 labels four times over. Most positives are hidden, to make them rare."""
    arrays = load_arrays("b3db")
    atom_cuts, bond_cuts = (np.cumsum(arrays[n])[:-1] for n in ("atom_counts", "bond_counts"))
    labels = np.tile(arrays["labels"], 4).astype(float)
    labels[np.random.default_rng(0).random(labels.shape) < 0.1 + 0.8 * labels] = np.nan
    parts = [np.split(arrays["atoms"], atom_cuts)]
    parts += [np.split(arrays[name], bond_cuts) for name in ("bonds", "bond_ends")]
    graphs = [Graph(*part) for part in zip(*parts, labels, strict=True)]
    return [graphs[7 * number % len(graphs)] for number in range(count)]


def tables(scale=1):
    graphs = molecules(2 * HELD_OUT + TRAIN * scale)
    numbers = np.arange(len(graphs))[:, None]
    return {
        "raw/node-feat": np.concatenate([graph.nodes for graph in graphs]),
        "raw/edge-feat": np.concatenate([graph.edges for graph in graphs]),
        "raw/edge": np.concatenate([graph.ends for graph in graphs]),
        "raw/num-node-list": np.array([[len(graph.nodes)] for graph in graphs]),
        "raw/num-edge-list": np.array([[len(graph.edges)] for graph in graphs]),
        "raw/graph-label": np.stack([graph.labels for graph in graphs]),
        "split/scaffold/valid": numbers[:HELD_OUT],
        "split/scaffold/test": numbers[HELD_OUT : 2 * HELD_OUT],
        "split/scaffold/train": numbers[2 * HELD_OUT :],
    }


def write_archive(raw, contents):
    raw.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(raw / "pcba.zip", "w") as archive:
        for name, table in contents.items():
            text = "".join(",".join(map(str, row)) + "\n" for row in table.tolist())
            archive.writestr(f"pcba/{name}.csv.gz", gzip.compress(text.replace("nan", "").encode()))


def write_raw(raw, scale=1):
    write_archive(raw, tables(scale))
    held_out = ("eval_train_examples", "validation_examples", "test_examples")
    return {"train_examples": TRAIN * scale} | dict.fromkeys(held_out, HELD_OUT)
