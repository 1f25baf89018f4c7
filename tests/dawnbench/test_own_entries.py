"""Writing a run as entries, from stored trials with known times."""

import json
from dataclasses import replace

import pytest

from algoperf_like._core.cli.main import main
from algoperf_like._core.records.experiment import read_experiment, write_experiment
from tests.scoring.builders import MISS, store_experiment

AUTHOR = ("--author=Zoë ../Author", "--author_email=zoe@example.org")


def study(seconds):
    """One trial, which is exactly at the threshold after `seconds`."""
    return [[(1.0, 0.1), (5.0, 0.9399), (seconds, 0.94)]]


@pytest.fixture
def dawnbench(tmp_path, capsys):
    times = {
        "fast": {"cifar10_resnet9": [study(90.0), study(10.0), study(36.9)]},
        "lucky": {"cifar10_resnet9": [study(10.0), MISS, MISS]},
    }
    folder = store_experiment(tmp_path / "run", times, target=0.94)

    def call(*flags, setup_on_clock=True):
        experiment = read_experiment(folder)
        experiment.rules = replace(experiment.rules, setup_on_clock=setup_on_clock)
        write_experiment(folder, experiment)
        where = (f"--experiment_dir={folder}", f"--entries={tmp_path / 'entries'}")
        status = main(["dawnbench", *where, "--format=json", *flags])
        out, err = capsys.readouterr()
        return status, out and json.loads(out)["entries"], err

    return call


def test_the_entry_is_the_median_study_and_reads_back(dawnbench, tmp_path, capsys):
    status, entries, err = dawnbench(*AUTHOR, "--price_per_hour=3.06")
    ((key, entry),) = entries.items()
    assert (status, key.rsplit("_", 2)[0]) == (0, "CIFAR10/train/Zoë-Author_ResNet-9-fast")
    assert entry["time_to_accuracy_s"] == pytest.approx(36.9, rel=1e-12)
    assert entry["cost_usd"] == pytest.approx(36.9 / 3600 * 3.06, rel=1e-12)
    assert err.count("warning") == 1 and "lucky has no entry" in err

    main(
        ["score", f"--experiment_dir={tmp_path / 'run'}", "--price_per_hour=3.06", "--format=json"]
    )
    scored = json.loads(capsys.readouterr().out)
    seconds = scored["submissions"]["fast"]["time_to_target"]["cifar10_resnet9"]
    usd = scored["costs"]["fast"]["cifar10_resnet9"]["usd_to_target"]
    assert entry["time_to_accuracy_s"] == pytest.approx(seconds, rel=1e-12)
    assert entry["cost_usd"] == pytest.approx(usd, rel=1e-12)

    header, *rows = (tmp_path / f"entries/{key}.tsv").read_text().splitlines()
    assert header == "epoch\thours\ttop1Accuracy"
    assert [row.split("\t")[2] for row in rows] == ["10.0", "93.99", "94.0"]
    fields = json.loads((tmp_path / f"entries/{key}.json").read_text())
    assert (fields["version"], fields["authorEmail"]) == ("v1.0", "zoe@example.org")


def test_without_a_price_it_has_none_and_it_is_not_replaced_unasked(dawnbench):
    for _ in range(2):
        status, entries, _ = dawnbench(*AUTHOR)
        assert (status, [entry["cost_usd"] for entry in entries.values()]) == (0, [None])
    status, _, err = dawnbench(*AUTHOR, "--price_per_hour=1")
    assert status == 2 and "--overwrite" in err
    assert dawnbench(*AUTHOR, "--price_per_hour=1", "--overwrite")[0] == 0


def test_another_clock_or_no_author_makes_no_entry(dawnbench, tmp_path):
    assert "DAWNBench's clock" in dawnbench(*AUTHOR, setup_on_clock=False)[2]
    assert "--author_email is required" in dawnbench(AUTHOR[0])[2]
    assert not (tmp_path / "entries").exists()


def test_an_entry_holds_no_path(dawnbench, tmp_path):
    experiment = read_experiment(tmp_path / "run")
    experiment.workloads["cifar10_resnet9"].overrides = {"weights": "/scratch/quokka/start.npz"}
    write_experiment(tmp_path / "run", experiment)
    assert dawnbench(*AUTHOR)[0] == 0
    text = next(tmp_path.glob("entries/*/train/*.json")).read_text()
    assert '"start.npz"' in text and "quokka" not in text
