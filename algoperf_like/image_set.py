"""Any image set of tensorflow-datasets as a workload. A file needs only its config:

from algoperf_like.image_set import *

def config():
    return configure("cifar100:3.0.2", classes=100, image_size=32, step_budget=5000)
"""

from algoperf_like._workloads.classifier.image_set import (
    configure,
    data_set,
    evaluate,
    example_batch,
    load_data,
    loss,
    metrics,
    model,
    train_iterator,
)

__all__ = [
    "configure",
    "data_set",
    "evaluate",
    "example_batch",
    "load_data",
    "loss",
    "metrics",
    "model",
    "train_iterator",
]
