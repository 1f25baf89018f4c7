"""ViT-S/16 classifies ImageNet, with RandAugment and mixup: AlgoPerf's imagenet_vit."""

from typing import Any

from flax import nnx
from ml_collections import ConfigDict

from algoperf_like._workloads.shared import imagenet, imagenet_files, losses
from algoperf_like._workloads.vit.model import VisionTransformer

variants: dict[str, dict[str, Any]] = {
    "glu": {"model.glu": True, "batch_size": 512},
    "post_ln": {"model.post_norm": True},
    "map": {"model.attention_pool": True},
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
        "patch_size": 16,
        "width": 384,
        "depth": 12,
        "heads": 6,
        "mlp_width": 1536,
        "glu": False,
        "post_norm": False,
        "attention_pool": False,
    }
    return imagenet.base_config(
        model=network,
        step_budget=167_999,
        eval_batch_size=2048,
        eval_train_examples=51_200,
        randaugment=True,
        mixup_alpha=0.2,
    )


def model(config: ConfigDict, rngs: nnx.Rngs) -> VisionTransformer:
    return VisionTransformer(config.model, rngs)
