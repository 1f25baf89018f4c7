from functools import partial

import jax
import numpy as np
import pytest
import sacrebleu
from flax import nnx
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ml_collections import ConfigDict

from algoperf_like.mode import Mode
from workloads.shared.arrays import load_arrays
from workloads.transformer import cmudict_transformer as workload
from workloads.transformer import full_size
from workloads.transformer.bleu import corpus_bleu
from workloads.transformer.decoding import greedy_decode
from workloads.transformer.model import END, PADDING

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(scope="module")
def data():
    return workload.load_data(workload.config())


def random_model(overrides):
    """A function that builds a model with NumPy's random weights, which need no compiling."""
    config = workload.config()
    config.update_from_flattened_dict(overrides)
    graph, shapes = nnx.split(nnx.eval_shape(lambda: workload.model(config, nnx.Rngs(0))))
    rng = np.random.default_rng(0)

    def draw(path, x):
        mean = "scale" in jax.tree_util.keystr(path)
        return rng.normal(mean, 0.3 if x.ndim == 2 else 0.03, x.shape).astype(np.float32)

    state = jax.tree.map_with_path(draw, shapes)
    return lambda: nnx.merge(graph, jax.device_put(state))


@pytest.mark.parametrize(
    ("variant", "count"),
    [
        (None, 133_521_408),
        ("post_ln", 133_517_312),
        ("attention_temp", 133_521_408),
        ("glu_tanh", 146_116_608),
    ],
)
def test_full_size_parameter_count(variant, count):
    config = ConfigDict({"model": full_size.model_config()})
    config.update_from_flattened_dict(full_size.variants[variant] if variant else {})
    model = nnx.eval_shape(lambda: workload.model(config, nnx.Rngs(0)))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.layers": 2},
        {key: value for variant in workload.variants.values() for key, value in variant.items()},
    ],
    ids=["two layers", "all variants at once"],
)
def test_cached_decoding_equals_uncached(data, overrides):
    build = random_model(overrides)
    inputs = jax.tree.map(lambda x: x[:8].astype(np.int32), data["validation"]["inputs"])

    @quick_jit
    def both(source, target):
        model = build()
        start = model.start_decoding(source, target.shape[1])
        previous = jax.numpy.roll(target, 1, axis=1).at[:, 0].set(PADDING)
        steps = previous.T, np.arange(target.shape[1])
        _, cached = jax.lax.scan(lambda state, x: model.decode_step(state, *x), start, steps)
        return cached.swapaxes(0, 1), model({"source": source, "target": target}, Mode())

    # A step cannot see later tokens, so this also shows that the uncached decoder is causal.
    np.testing.assert_allclose(*both(**inputs), atol=1e-4)


def test_greedy_decoding_follows_the_argmax_and_ignores_padding(data):
    build = random_model({})

    @quick_jit
    def decode(source):
        model = build()
        decoded = greedy_decode(model, jax.numpy.pad(source, ((0, 0), (0, 3))), 6)
        return decoded, model({"source": source, "target": decoded}, Mode()).argmax(axis=-1)

    decoded, expected = jax.device_get(decode(data["validation"]["inputs"]["source"][:64]))
    np.testing.assert_array_equal(decoded, expected)
    assert len(np.unique(decoded, axis=0)) > 1


sentences = st.lists(st.integers(1, 3), max_size=8)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=5))
@example([([1, 1, 1, 1, 1], [1, 1, 2, 3, 2, 3])])
@example([([], [])])
def test_bleu_equals_sacrebleu(pairs):
    def arrays(rows, width):  # padded with a real word, which the lengths must hide
        padded = [row + [1] * (width - len(row)) for row in rows]
        return np.array(padded), np.array([len(row) for row in rows])

    def texts(rows):
        return [" ".join("_abc"[word] for word in row) for row in rows]

    hypotheses, references = zip(*pairs, strict=True)
    expected = sacrebleu.corpus_bleu(texts(hypotheses), [texts(references)]).score
    assert corpus_bleu(*arrays(hypotheses, 8), *arrays(references, 9)) == pytest.approx(expected)


def test_bleu_stops_at_the_first_end(data):
    config, split = workload.config(), data["validation"]
    target = split["inputs"]["target"]
    decoded = np.where(target == PADDING, 40, target)[:, :-1]
    assert workload.metrics(config, {"decoded": decoded}, split)["bleu"] == pytest.approx(100)
    assert 0 < workload.trivial_metric(config, data) < 3


def test_splits_share_no_word(data):
    words = np.concatenate([split["inputs"]["source"] for split in data.values()])
    assert len({word.tobytes() for word in words}) == len(words)


def test_a_known_entry(data):
    source = [END + 1 + ord(letter) - ord("a") for letter in "allowed"] + [END, PADDING]
    train = data["train"]["inputs"]
    (target,) = train["target"][(train["source"] == source).all(axis=1)]
    names = load_arrays("cmudict")["phoneme_names"]
    assert list(names[target[:4] - (END + 27)]) == ["AH", "L", "AW", "D"]
    assert list(target[4:]) == [END, PADDING, PADDING, PADDING]
    assert train["target"].max() == workload.config().model.vocabulary - 1
