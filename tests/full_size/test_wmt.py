import shutil
import struct
from importlib import resources

import numpy as np
import pytest
import sentencepiece

from algoperf_like._core.data.archives import members, unpack
from algoperf_like._core.data.data_set import MANIFEST_FILE
from algoperf_like._core.data.tfds import offline_tfds, open_shard
from algoperf_like._core.data.tfrecord import masked_crc
from algoperf_like._core.errors import InputError
from algoperf_like._workloads.speech import librispeech_conformer
from algoperf_like._workloads.transformer import wmt
from algoperf_like._workloads.transformer.wmt_corpus import SUBSETS, interleaved, read_pairs
from tests.full_size.journey import check_iterator, load, through_data_and_run
from tests.full_size.samples import wmt as samples

pytest.importorskip("array_record", reason="tensorflow-datasets installs it on Linux only")


def configured(overrides, data_dir):
    return load("wmt", overrides, data_dir).config


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    return folder, samples.write_raw(folder)


@pytest.fixture(scope="module")
def config(raw, tmp_path_factory):
    config = configured(raw[1], tmp_path_factory.mktemp("data"))
    for part in wmt.data_set(config).parts():
        part.prepare(config.data_dir, raw[0])
    return config


@pytest.mark.slow
def test_it_goes_through_data_and_run(cli, tmp_path):
    _, last = through_data_and_run(cli, tmp_path, "wmt", samples)
    counts = [int(last[f"{split}/num_examples"]) for split in ("train", "validation", "test")]
    assert counts == [4, 6, 5]
    assert 0 <= float(last["test/bleu"]) < 5  # three steps teach it nothing


def test_its_batches_depend_on_the_seed_and_the_step_alone(raw, config):
    check_iterator("wmt", raw[1], config.data_dir, batch_size=4)


@pytest.mark.parametrize("place", [".", ".."])
def test_algoperf_folder_of_tfrecords_gives_the_same_batches(raw, config, tmp_path, place):
    folder = tmp_path / "wmt"
    shutil.copytree(config.data_dir, folder, ignore=shutil.ignore_patterns(MANIFEST_FILE))
    (folder / "wmt_tokenizer/wmt_sentencepiece_model").replace(folder / "wmt_sentencepiece_model")
    for shard in list(folder.rglob("*.array_record-*")):
        with shard.with_name(shard.name.replace("array_record", "tfrecord")).open("wb") as file:
            for record in open_shard(shard):
                for piece in (struct.pack("<Q", len(record)), record):
                    file.write(piece + struct.pack("<I", masked_crc(piece)))
        shard.unlink()
    theirs = configured(raw[1], folder / place)
    np.testing.assert_equal(wmt.load_data(theirs), wmt.load_data(config))
    streams = (wmt.train_iterator(c, 1, 3, slice(None)) for c in (theirs, config))
    np.testing.assert_equal(*map(next, streams))


@pytest.mark.parametrize(("year", "split"), [(17, "train"), (14, "validation"), (14, "test")])
def test_pairs_and_keys_are_those_of_the_stock_builder(raw, tmp_path, capsys, year, split):
    tfds = offline_tfds()
    import tensorflow_datasets.translate  # noqa: F401  (registers the builders)

    stock = tfds.builder_cls(f"wmt{year}_translate")(config="de-en", data_dir=tmp_path / "tfds")
    for subset in SUBSETS[split]:
        unpack(raw[0] / subset.archive.name, tmp_path)
    names = stock.subsets[split]
    expected = list(stock._generate_examples(names, {name: [str(tmp_path)] for name in names}))
    assert list(read_pairs(raw[0], split)) == expected
    assert len(expected) == raw[1][f"examples.{split}"]
    assert ("left out 2 pairs with an empty side" in capsys.readouterr().err) == (split == "train")


@pytest.mark.parametrize(
    ("workload", "table", "count"),
    [
        (wmt, "url_checksums/wmt17_translate.txt", 5),
        (librispeech_conformer, "datasets/librispeech/checksums.tsv", 6),
    ],
)
def test_downloads_are_those_that_tensorflow_datasets_records(workload, table, count):
    recorded = (resources.files(offline_tfds()) / table).read_text()
    downloads = [d for part in workload.data_set(workload.config()).parts() for d in part.downloads]
    assert len(downloads) == count
    for download in downloads:
        digest = download.checksum.removeprefix("sha256:")
        assert f"{download.url}\t{download.size}\t{digest}\t" in recorded


def test_held_out_rows_are_the_archives_pairs_that_fit(raw, config, capsys):
    path = f"{config.data_dir}/wmt_tokenizer/wmt_sentencepiece_model"
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=path, add_eos=True)
    inputs = wmt.load_data(config)["validation"]["inputs"]
    rows = zip(inputs["source"].tolist(), inputs["target"].tolist(), strict=True)
    pairs = [pair for _, pair in read_pairs(raw[0], "validation") if pair["en"] != "too long"]
    assert sorted([np.trim_zeros(side, "b") for side in row] for row in rows) == sorted(
        tokenizer.encode([pair["de"], pair["en"]]) for pair in pairs
    )
    assert "wmt, validation: left out 1 of 7 pairs" in capsys.readouterr().err


def test_metrics_read_up_to_the_first_end(config):
    split = wmt.load_data(config)["test"]
    target = split["inputs"]["target"]
    ones = np.ones(len(target))
    results = {"loss": 6 * ones, "count": 4 * ones, "correct": ones}
    metrics = wmt.metrics(config, results | {"decoded": np.where(target, target, 9)}, split)
    assert metrics == pytest.approx({"bleu": 100, "loss": 1.5, "accuracy": 0.25})
    assert wmt.metrics(config, results | {"decoded": np.roll(target, 1, 0)}, split)["bleu"] < 20


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: None, r"lacks dev/newstest2013\.en"),
        (lambda content: content.partition(b"\n")[2], r"2013\.en ends after 6 lines"),
        (lambda content: b"\xe4" + content, r"sentence 1 of dev/newstest2013\.en is not UTF-8"),
    ],
)
def test_damage_to_an_archive_is_named(raw, tmp_path, damage, message):
    files = dict(members(raw[0] / "dev.tgz"))
    files["dev/newstest2013.en"] = damage(files["dev/newstest2013.en"])
    samples.write_archive(tmp_path / "dev.tgz", {n: c for n, c in files.items() if c})
    with pytest.raises(InputError, match=message):
        wmt.data_set(configured(raw[1], tmp_path)).parts()[0].prepare(tmp_path, tmp_path)


def test_too_little_text_for_the_vocabulary_is_named(raw, config, tmp_path):
    data_dir = shutil.copytree(config.data_dir, tmp_path / "data")
    large = configured(raw[1] | {"model.vocabulary": 32_000}, data_dir)
    with pytest.raises(InputError, match="the text does not give 32,000 pieces"):
        wmt.data_set(large).prepare(data_dir, raw[0])


@pytest.mark.parametrize("count", [16, 250, 1003])
def test_the_tokenizer_reads_a_block_of_each_shard_in_turn(count):
    tfds = offline_tfds()
    from tensorflow_datasets.core.utils.shard_utils import get_shard_boundaries

    shards = np.split(np.arange(count), get_shard_boundaries(count, 16)[:-1])
    block = tfds.ReadConfig.interleave_block_length
    turns = {int(n): place // block for shard in shards for place, n in enumerate(shard)}
    assert list(interleaved(count)) == sorted(turns, key=turns.get)
