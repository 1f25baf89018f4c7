import itertools
from functools import partial

import jax
import jiwer
import kaldi_native_fbank as kaldi
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from algoperf_like._core.contracts.mode import Mode
from algoperf_like._workloads.speech import (
    ctc,
    digits,
    digits_conformer,
    digits_deepspeech,
    librispeech_conformer,
    log_mel,
)
from algoperf_like._workloads.speech.deepspeech import BidirectionalLstm
from algoperf_like._workloads.speech.layers import BatchNorm, HalvingConv, SpecAugment, Subsample
from algoperf_like._workloads.speech.wer import (
    algoperf_error_rate,
    text_error_rate,
    word_error_rate,
)
from tests.full_size.samples.librispeech import readings

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(scope="module")
def data():
    return digits.load_data(digits_conformer.config())


def with_random_weights(make):
    """The module that `make(rngs)` builds, with NumPy's random weights, which need no compiling."""
    graph, shapes = nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))
    rng = np.random.default_rng(0)

    def draw(path, x):
        mean = 2 * ("var" in jax.tree_util.keystr(path))
        return jax.device_put(rng.normal(mean, 0.3, x.shape).astype(np.float32))

    return nnx.merge(graph, jax.tree.map_with_path(draw, shapes))


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def padded(rows, width):
    return np.array([row + [0] * (width - len(row)) for row in rows])


@pytest.mark.parametrize(
    ("workload", "all_variants"),
    [(digits_conformer, True), (digits_deepspeech, False), (digits_deepspeech, True)],
)
def test_padding_has_no_effect(workload, all_variants):
    config = workload.config()
    for overrides in workload.variants.values() if all_variants else ():
        config.update_from_flattened_dict(overrides)
    model = with_random_weights(partial(workload.model, config))

    @quick_jit
    def both(model, frames, lengths):
        short = {"frames": frames[:, :16], "lengths": lengths}
        return model(short, Mode()), model({"frames": frames, "lengths": lengths}, Mode())

    outputs = both(model, normal(3, 24, 13), np.array([16, 13, 6]))
    (short, short_real), (long, long_real) = jax.device_get(outputs)
    assert list(short_real.sum(axis=1)) == list(long_real.sum(axis=1)) == [4, 4, 2]
    np.testing.assert_allclose(short[short_real], long[long_real], atol=1e-4)


def test_at_full_size_the_first_convolution_sees_the_padding():
    config = librispeech_conformer.config().model
    config.update(channels=2, width=4)
    layer = with_random_weights(partial(Subsample, config, "relu"))
    frames, real = normal(1, 12, 80), np.arange(12)[:, None, None] < 6

    @quick_jit
    def both(layer):
        x = frames[..., None]
        for conv, step in ((layer.conv1, 2), (layer.conv2, 4)):
            x = jax.nn.relu(conv(x)) * real[::step]
        found, _ = layer({"frames": frames, "lengths": np.array([6])}, Mode())
        return found, layer.project(x.reshape(1, 3, -1))

    np.testing.assert_allclose(*both(layer), atol=1e-5)


@pytest.mark.parametrize(("length", "bins"), [(6, 13), (6, 4), (5, 13), (6, 20)])
def test_halving_conv_is_a_strided_convolution(length, bins):
    @quick_jit
    def both(conv, x):
        layout = "NHWC", "HWIO", "NHWC"
        plain = jax.lax.conv_general_dilated(
            x, conv.kernel[...], (2, 2), "SAME", None, None, layout
        )
        return conv(x), plain + conv.bias[...]

    conv = with_random_weights(partial(HalvingConv, 2, 3))
    np.testing.assert_allclose(*both(conv, normal(2, length, bins, 2)), atol=1e-5)


def test_lstm_equals_a_plain_loop():
    def loop(weights, frames):
        feed, bias = np.asarray(weights.feed.kernel[...]), np.asarray(weights.feed.bias[...])
        cell = hidden = np.zeros(3)
        for frame in frames:
            gates = frame @ feed + bias + hidden @ np.asarray(weights.recurrent.kernel[...])
            write, keep, new, read = gates.reshape(4, 3)
            cell = expit(keep) * cell + expit(write) * np.tanh(new)
            hidden = expit(read) * np.tanh(cell)
            yield hidden

    lstm, x = with_random_weights(partial(BidirectionalLstm, 6)), normal(1, 7, 6)
    real = x[0, :5]
    expected = np.hstack([[*loop(lstm.forward, real)], [*loop(lstm.backward, real[::-1])][::-1]])
    found = quick_jit(BidirectionalLstm.__call__)(lstm, x, np.arange(7)[None, :, None] < 5)
    np.testing.assert_allclose(np.asarray(found)[0, :5], expected, atol=1e-5)


def test_batch_norm_counts_unpadded_frames_only():
    x, real = 3 + normal(2, 5, 4), np.arange(5) < np.array([[5], [2]])

    @quick_jit
    def train(x):
        norm = BatchNorm(4, momentum=0.9)
        return norm(x, real[..., None], Mode(train=True)), norm.mean[...], norm.var[...]

    y, mean, var = jax.device_get(train(x))
    frames = x[real]
    expected = (frames - frames.mean(axis=0)) / np.sqrt(frames.var(axis=0) + 1e-3)
    np.testing.assert_allclose(y[real], expected, atol=1e-5)
    assert not y[~real].any()
    np.testing.assert_allclose(mean, 0.1 * frames.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(var, 0.9 + 0.1 * frames.var(axis=0), rtol=1e-5)


def test_spec_augment_zeroes_bounded_bands_of_real_frames():
    augment = SpecAugment(1, max_time_share=0.25, frequency_masks=1, max_frequency_bins=4)
    frames, lengths = np.ones((300, 30, 13), np.float32), np.full(300, 20)
    zeroed = np.asarray(quick_jit(augment)(frames, lengths, jax.random.key(0))) == 0
    in_time, in_frequency = zeroed.all(axis=2), zeroed.all(axis=1)
    np.testing.assert_array_equal(zeroed, in_time[:, :, None] | in_frequency[:, None])
    assert set(in_time.sum(axis=1)) == {0, 1, 2, 3, 4}
    assert set(in_frequency.sum(axis=1)) == {0, 1, 2, 3}
    assert list(in_time.any(axis=0)) == [True] * 20 + [False] * 10


def test_ctc_loss_sums_over_every_path_that_collapses_to_the_labels():
    logits, lengths = normal(3, 5, 3), np.array([5, 4, 3])
    labels = padded([[1, 2, 1], [2, 2], [1]], 3)
    losses, counts = quick_jit(ctc.ctc_loss)(logits, np.arange(5) < lengths[:, None], labels)
    assert counts.tolist() == [3, 2, 1]
    for row, length in enumerate(lengths):
        paths = np.array(list(itertools.product(range(3), repeat=length)))
        chances = softmax(logits[row], axis=1)[np.arange(length), paths].prod(axis=1)
        right = (ctc.collapse(paths) == np.pad(labels[row], (0, length - 3))).all(axis=1)
        assert losses.tolist()[row] == pytest.approx(-np.log(chances[right].sum()), rel=1e-4)


def test_best_path_is_blank_on_padding():
    logits = np.eye(3, dtype=np.float32)[None, [1, 2, 2]]
    assert quick_jit(ctc.best_path)(logits, np.array([[True, True, False]])).tolist() == [[1, 2, 0]]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=24))
def test_collapse_merges_repeats_then_drops_blanks(path):
    labels = [label for label, _ in itertools.groupby(path) if label]
    np.testing.assert_array_equal(ctc.collapse(np.array([path])), padded([labels], len(path)))


words = partial(st.lists, st.integers(1, 3), max_size=7)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(words(), words(min_size=1)), min_size=1, max_size=4))
def test_wer_equals_jiwer(pairs):
    def texts(rows):
        return [" ".join(map(str, row)) for row in rows]

    hypotheses, references = zip(*pairs, strict=True)
    expected = jiwer.wer(texts(references), texts(hypotheses))
    assert word_error_rate(padded(hypotheses, 9), padded(references, 7)) == pytest.approx(expected)


transcripts = partial(st.lists, st.sampled_from(["HE", "WAS", "WASN'T"]), max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(transcripts(), transcripts(min_size=1)), min_size=1, max_size=4))
def test_wer_of_text_equals_jiwer(pairs):
    hypotheses, references = ([" ".join(row) for row in side] for side in zip(*pairs, strict=True))
    assert text_error_rate(hypotheses, references) == pytest.approx(
        jiwer.wer(references, hypotheses)
    )


@pytest.mark.parametrize(
    ("hypothesis", "errors"),
    [
        ("HE WAS NOT ILL", 0),
        ("HE IS NOT ILL", 1),
        ("", 4),
        ("WAS NOT ILL", 2),  # the opening quotation mark has moved to another word
        ("HE WASN'T NOT ILL", 3),  # an apostrophe changes both quotation marks
    ],
)
def test_algoperf_wer_counts_the_words_of_a_printed_tensor(hypothesis, errors):
    assert algoperf_error_rate([hypothesis], ["HE WAS NOT ILL"]) == pytest.approx(errors / (4 + 2))


def test_log_mel_equals_kaldi():
    options = kaldi.FbankOptions()
    framing, bands = options.frame_opts, options.mel_opts
    framing.dither, framing.remove_dc_offset, framing.window_type = 0.0, False, "hann"
    bands.num_bins, bands.low_freq, bands.high_freq = 80, 125, 7600
    audio = np.pad(readings()[0][0][:32_000], (0, 1001))  # the silence meets the floor
    reference = kaldi.OnlineFbank(options)
    reference.accept_waveform(16_000, audio / 2**15)
    expected = np.stack([reference.get_frame(i) for i in range(reference.num_frames_ready)])
    found = np.asarray(quick_jit(log_mel.log_mel)(audio[None]))[0]
    np.testing.assert_allclose(found, np.maximum(expected, np.log(1e-5)), atol=2e-3)
    assert np.ptp(found) > 10


def test_a_frame_is_padding_only_if_all_of_its_samples_are():
    audio, lengths = np.zeros((4, 320_000), np.int16), np.array([1, 160, 161, 320_000])
    inputs = quick_jit(log_mel.features)(audio, lengths)
    assert inputs["frames"].shape == (4, 1998, 80)
    assert inputs["lengths"].tolist() == [1, 1, 2, 1998]


def test_splits_share_no_clip():
    splits = [digits.load_clips(split) for split in ("train", "validation", "test")]
    clips = [c.tobytes() for s in splits for c in np.split(s["frames"], s["starts"][1:])]
    assert len(set(clips)) == len(clips) == 2926


def test_join_takes_clips_while_they_fit():
    clips = {
        "frames": np.arange(9.0)[:, None],
        "starts": np.array([0, 2, 5]),
        "lengths": np.array([2, 3, 4]),
        "labels": np.array([7, 8, 9]),
    }
    chosen = np.array([[2, 0, 1], [1, 2, 0]])
    for join in (digits.join, quick_jit(digits.join, static_argnums=2)):
        batch = jax.device_get(join(clips, chosen, 6))
        assert batch["targets"].tolist() == [[9, 7, 0], [8, 0, 0]]
        assert batch["inputs"]["lengths"].tolist() == [6, 3]
        assert batch["inputs"]["frames"][0, :, 0].tolist() == [5, 6, 7, 8, 0, 1]
        assert batch["inputs"]["frames"][1, :3, 0].tolist() == [2, 3, 4]


def test_every_transcript_has_enough_frames(data):
    # A label and the blank after it take two frames, once time is divided by 4.
    assert data["train"]["lengths"].min() >= 8


def test_trivial_wer(data):
    assert 0.8 < digits.trivial_metric(digits_conformer.config(), data) < 0.9
