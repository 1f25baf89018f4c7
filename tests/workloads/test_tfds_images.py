import socket

import numpy as np
import pytest
from PIL import Image

from algoperf_like._core.data.tfds import offline_tfds
from algoperf_like._workloads.shared import tfds_images

pytest.importorskip("array_record", reason="tensorflow-datasets installs it on Linux only")


def test_reads_back_a_prepared_set_without_the_network(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("tensorflow-datasets tried to use the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    tfds = offline_tfds()
    pixels = np.random.default_rng(0).integers(256, size=(6, 4, 5, 3), dtype=np.uint8)

    class TinyImages(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tmp_path

        def _info(self):
            image = tfds.features.Image(shape=(4, 5, 3))
            features = {"image": image, "label": tfds.features.ClassLabel(num_classes=6)}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for label, image in enumerate(pixels):
                yield label, {"image": Image.fromarray(image), "label": label}

    TinyImages(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    images, labels = tfds_images.read_images("tiny_images", "train", tmp_path)
    assert sorted(labels) == list(range(6))
    np.testing.assert_array_equal(images, pixels[labels])
    _, last_labels = tfds_images.read_images("tiny_images", "train[-2:]", tmp_path)
    np.testing.assert_array_equal(last_labels, labels[-2:])
