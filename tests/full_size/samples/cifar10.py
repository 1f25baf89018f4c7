"""CIFAR-10 for DAWNBench's two workloads, whose splits do not depend on its size."""

from tests.full_size.samples import cifar

write_raw = cifar.write_archive
SMALL_MODEL = {"batch_size": 8, "model.width": 2}
SMALL_RESNET56 = cifar.SMALL_MODEL
