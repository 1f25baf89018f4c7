"""ResNet-50 classifies ImageNet: AlgoPerf's imagenet_resnet."""

from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.resnet.model import ResNet
from algoperf_like._workloads.shared import imagenet, imagenet_files, losses

variants: dict[str, dict[str, Any]] = {
    "silu": {"model.activation": "silu", "batch_size": 512},
    "gelu": {"model.activation": "gelu", "batch_size": 512},
    "large_bn_init": {"model.last_scale_init": 8.0},
}
data_set = imagenet_files.data_set
load_data = imagenet.load_data
train_iterator = imagenet.train_iterator
augment_on_device = imagenet.augment_on_device
example_batch = imagenet.example_batch
loss = losses.loss
evaluate = losses.evaluate
metrics = losses.metrics


def config() -> ConfigDict:
    network = {
        "channels": 3,
        "classes": 1000,
        "pixel_mean": imagenet.PIXEL_MEAN,
        "pixel_std": imagenet.PIXEL_STD,
        "stem_width": 64,
        "stem_size": 7,
        "stem_stride": 2,
        "max_pool": True,
        "width": 64,
        "bottleneck": True,
        "expansion": 4,
        "stage_depths": (3, 4, 6, 3),
        "activation": "relu",
        "last_scale_init": 0.0,
        "stochastic_depth": 0.0,
    }
    return imagenet.base_config(
        model=network, step_budget=195_999, eval_batch_size=1024, eval_train_examples=50_176
    )


def model(config: ConfigDict, rngs: nnx.Rngs) -> ResNet:
    return ResNet(config.model, rngs)
