import threading
import time
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algoperf_like._workloads.shared import images, loading


def drawn(number, generator):
    return {"inputs": np.float32([generator.random()]), "targets": number}


def stream(kind, size, seed=0, batch_size=70, rows=slice(None), workers=1):
    batches = {"seed": seed, "batch_size": batch_size, "rows": rows}
    if kind == "arrays":

        def augment(batch, generator):
            return batch | {"inputs": generator.random(batch_size)}

        return loading.array_iterator({"targets": np.arange(size)}, augment, **batches)
    if kind == "mixed":
        batches |= {"finish": partial(images.with_mixup_weight, 2.0)}
    return loading.train_iterator(range(size), drawn, workers=workers, **batches)


@pytest.mark.parametrize("kind", ["source", "arrays"])
def test_each_epoch_has_every_example_once_in_a_new_order_with_new_draws(kind):
    iterator = stream(kind, size=50)
    batches = [next(iterator) for _ in range(5)]
    epochs = np.concatenate([batch["targets"] for batch in batches]).reshape(7, 50)
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len({epoch.tobytes() for epoch in epochs}) == 7
    assert len(np.unique([batch["inputs"] for batch in batches])) == 350


@settings(max_examples=20)
@given(
    st.sampled_from(["source", "mixed", "arrays"]),
    st.integers(0, 2**32 - 1),
    st.integers(0, 69),
    st.integers(1, 70),
    st.integers(1, 4),
)
def test_a_row_depends_on_no_host_worker_or_resumption(kind, seed, start, count, workers):
    whole, rows = stream(kind, 50, seed), slice(start, start + count)
    part = stream(kind, 50, seed, rows=rows, workers=workers)
    next(whole), next(part), next(part)
    part.set_state(whole.get_state())
    expected, found = next(whole), next(part)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name][rows])


def test_mixup_blends_a_batch_with_itself_rotated_by_one_weight():
    plain, mixed = next(stream("source", 100)), images.mixup(next(stream("mixed", 100)), 100)
    weight = mixed["targets"][0, plain["targets"][0]]
    assert 0.01 < weight < 0.99
    for name, rows in {"inputs": plain["inputs"], "targets": np.eye(100)[plain["targets"]]}.items():
        expected = weight * rows + (1 - weight) * np.roll(rows, 1, axis=0)
        np.testing.assert_allclose(mixed[name], expected, atol=1e-6)


def test_workers_decode_at_the_same_time():
    together = threading.Barrier(3, timeout=60)

    def decode(number):
        if number % 32 == 0:  # each worker's first
            together.wait()
        return number

    (batch,) = loading.LazySplit(range(96), decode, workers=3).batches(96)
    assert batch.tolist() == list(range(96))


@pytest.mark.parametrize(("size", "batch_size"), [(1, 4), (10, 4), (100, 40), (80, 40)])
def test_a_lazy_split_yields_every_example_in_order(size, batch_size):
    batches = loading.LazySplit(range(size), np.int32, workers=2).batches(batch_size)
    expected = np.split(np.arange(size), range(batch_size, size, batch_size))
    assert [batch.tolist() for batch in batches] == [batch.tolist() for batch in expected]


def test_a_closed_loader_leaves_no_thread_even_after_an_error():
    def slow(number):
        if number == 0:
            raise ValueError("a bad file")
        time.sleep(0.002)
        return number

    before = set(threading.enumerate())
    with pytest.raises(ValueError, match="a bad file"):
        next(loading.LazySplit(range(500), slow, workers=3).batches(40))
    iterator = loading.StepIterator(lambda step: slow(step + 1), workers=3)
    assert next(iterator) == 1
    iterator.close()
    assert set(threading.enumerate()) <= before
