import itertools
import re

import numpy as np
import pyarrow as pa
import pytest

from algoperf_like._core.contracts.workload import Workload, find_workload
from algoperf_like._core.errors import InputError
from algoperf_like._workloads.lm import fineweb
from tests.full_size.journey import check_iterator, load, through_data_and_run
from tests.full_size.samples import finewebedu_lm as samples

COUNTS = {"model.length": 9, "train_examples": 6, "validation_examples": 5}


def write_shard(path, *batches):
    """As `datasets` saves documents: rows of any length, and a second column."""
    path.parent.mkdir(exist_ok=True)
    columns = {"attention_mask": pa.list_(pa.int8()), "input_ids": pa.list_(pa.int32())}
    with pa.ipc.new_stream(str(path), pa.schema(columns)) as file:
        for rows in batches:
            masks = [[1] * len(row) for row in rows]
            file.write_batch(pa.record_batch([masks, rows], schema=pa.schema(columns)))


@pytest.fixture
def workload(tmp_path):
    """On a folder that another program tokenized. Each split's tokens count from 0 to 63."""
    first, second, third, fourth = np.split(np.arange(64), [3, 25, 27])
    for split in ("train", "val"):
        write_shard(tmp_path / split / "data-00000-of-00002.arrow", [first, second], [[]], [third])
        write_shard(tmp_path / split / "data-00001-of-00002.arrow", [fourth])
    return load("finewebedu_lm", COUNTS, tmp_path)


@pytest.mark.slow
def test_it_goes_through_data_and_run(cli, tmp_path):
    overrides, last = through_data_and_run(cli, tmp_path, "finewebedu_lm", samples)
    assert int(last["validation/num_examples"]) == 3
    check_iterator("finewebedu_lm", overrides, tmp_path / "data", batch_size=4)


def test_the_prepared_tokens_spell_the_documents_with_every_tenth_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(fineweb, "_DOCUMENTS_AT_A_TIME", 7)
    workload = load("finewebedu_lm", samples.write_raw(tmp_path), tmp_path)
    workload.call("data_set").prepare(tmp_path, tmp_path)
    for split in ("train", "validation"):
        expected = []
        for texts in samples.documents():
            own = [text for n, text in enumerate(texts) if (n % 10 > 0) == (split == "train")]
            tokens = [token for text in own for token in (*text.encode(), samples.END)]
            expected += tokens[: len(tokens) // 1025 * 1025]
        assert np.concatenate(list(fineweb.sequences(workload.config, split))).tolist() == expected


def test_runs_cross_documents_and_shards(workload):
    workload.check_data()
    (batch,) = workload.call("load_data")["validation"].batches(8)
    np.testing.assert_array_equal(batch["inputs"], np.arange(50).reshape(5, 10)[:, :-1])
    np.testing.assert_array_equal(batch["targets"], batch["inputs"] + 1)


def test_bad_shards_are_named(workload, tmp_path):
    path = tmp_path / "val/data-00001-of-00002.arrow"
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"00002\.arrow is cut off.*algoperf-like data"):
        workload.check_data()
    write_shard(path, [[1] * 22])
    with pytest.raises(InputError, match="'validation' has 4 examples, not 5"):
        workload.check_data()
    write_shard(path, [[50_257] * 40])
    with pytest.raises(InputError, match=r"00002\.arrow has token ids outside the vocabulary"):
        workload.call("data_set").verify(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match="has 1 of its 2 shards"):
        workload.check_data()


def test_another_tokenizer_is_refused(tmp_path):
    workload = load("finewebedu_lm", samples.write_raw(tmp_path), tmp_path)
    workload.config.model.vocabulary = 50_257
    with pytest.raises(InputError, match=r"tokenizer\.json must have 50,257 tokens"):
        workload.call("data_set").prepare(tmp_path, tmp_path)


@pytest.mark.parametrize(("seed", "place"), [(0, "."), (1, ".."), (2, "fwedu_10B_tokenized")])
def test_algoperf_folder_is_cut_from_its_whole_corpus(tmp_path, seed, place):
    rng, folder = np.random.default_rng(seed), tmp_path / "fineweb_edu_10B"
    for split in ("train", "val"):  # as tf.data saves a data set
        (folder / split / "5738/00000000.shard").mkdir(parents=True)
        (folder / split / "dataset_spec.pb").write_bytes(b"\n")
    documents = [rng.integers(50_257, size=rng.integers(30)).tolist() for _ in range(200)]
    cuts = [0, *sorted(rng.integers(200, size=8)), 200]
    batches = [documents[start:stop] for start, stop in itertools.pairwise(cuts)]
    for number in range(3):
        path = folder / f"fwedu_10B_tokenized/data-{number:05}-of-00003.arrow"
        write_shard(path, *batches[3 * number : 3 * number + 3])

    workload, counts = load("finewebedu_lm", COUNTS, folder / place), {}
    workload.check_data()
    for split in ("train", "validation"):
        own = [text for n, text in enumerate(documents) if (n % 10 > 0) == (split == "train")]
        tokens = [token for text in own for token in text]
        counts[split] = len(tokens) // 10
        found = np.concatenate(list(fineweb.sequences(workload.config, split)))
        assert found.tolist() == tokens[: 10 * counts[split]]
    assert workload.call("data_set").verify(folder / place) == counts
    path.unlink()
    with pytest.raises(InputError, match="has 2 of its 3 shards"):
        workload.check_data()


def test_every_download_has_a_fixed_revision_and_a_checksum():
    downloads = Workload(find_workload("finewebedu_lm")).call("data_set").downloads
    assert all(re.search(r"/resolve/[0-9a-f]{40}/", download.url) for download in downloads)
    assert len({download.checksum for download in downloads} - {None}) == len(downloads) == 15
    assert sum(download.size for download in downloads[:-1]) == 28_518_193_415  # the whole sample
