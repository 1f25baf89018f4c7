"""The image workloads, from files in their raw formats to a resumed trial."""

import numpy as np
import pytest

from algoperf_like.data.tfds_records import decoded
from tests.full_size.journey import check_iterator, load, through_data_and_run
from tests.full_size.samples import cifar, imagenet, mnist
from tests.full_size.samples.photographs import view
from workloads.classifier import image_set
from workloads.shared import images

pytest.importorskip("array_record", reason="tensorflow-datasets installs it on Linux only")


@pytest.mark.parametrize(
    ("name", "samples", "model", "test_examples"),
    [
        ("imagenet_resnet", imagenet, None, 3),
        ("imagenet_vit", imagenet, imagenet.SMALL_VIT, 3),
        ("cifar", cifar, None, 7),
        ("mnist", mnist, None, 7),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_goes_through_data_and_run(cli, tmp_path, name, samples, model, test_examples):
    overrides, last = through_data_and_run(cli, tmp_path, name, samples, model)
    assert int(last["test/num_examples"]) == test_examples
    assert float(last["train/loss"]) > 0
    check_iterator(name, overrides, tmp_path / "data", batch_size=6)


def prepared(tmp_path, name, samples):
    workload = load(name, samples.write_raw(tmp_path), tmp_path / "data")
    parts = workload.call("data_set").parts()
    for part in parts:
        part.prepare(tmp_path / "data", tmp_path)
    return workload, [part.locate(tmp_path / "data") for part in parts]


def test_imagenet_keeps_each_image_with_its_label(tmp_path):
    _, (version_2, folder) = prepared(tmp_path, "imagenet_resnet", imagenet)
    grey = [np.asarray(view(n, imagenet.SIZE).convert("L"), float) for n in range(12)]

    def labels_by_photograph(folder, split):
        pairs = list(images.labelled_images(folder, split, channels=1))
        nearest = (
            np.argmin([np.abs(g - image[..., 0]).mean() for g in grey]) for image, _ in pairs
        )
        return {int(number): label for number, (_, label) in zip(nearest, pairs, strict=True)}

    assert labels_by_photograph(folder, "train") == {n: n % 6 for n in range(12)}
    assert labels_by_photograph(version_2, "test") == {0: 0, 1: 1, 2: 2}
    # The first validation images show a sea snake, an alp, a Shetland sheepdog, and so on.
    assert labels_by_photograph(folder, "validation") == {0: 65, 1: 970, 2: 230, 3: 809, 4: 516}


def test_cifar_keeps_its_pixels_and_its_splits_apart(tmp_path):
    workload, (folder,) = prepared(tmp_path, "cifar", cifar)
    for example in decoded(folder, "train"):
        number = int(example["id"].removeprefix(b"train_"))
        np.testing.assert_array_equal(example["image"], view(number, (32, 32)))
        assert example["label"] == number % 6
    splits = [image_set.read_split(workload.config, name) for name in ("train", "validation")]
    assert len({image.tobytes() for split in splits for image in split["inputs"]}) == 40
