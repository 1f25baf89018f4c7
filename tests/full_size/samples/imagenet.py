"""ImageNet's three archives. Each of six photographs is a class."""

import io

from algoperf_like._workloads.shared import imagenet_files
from tests.full_size.samples.photographs import tar, view

CLASSES = 6
SIZE = (500, 375)  # ImageNet's commonest
_SMALL = {"batch_size": 4, "eval_batch_size": 4, "image_size": 32, "eval_train_examples": 4}
SMALL_MODEL = _SMALL | {"model.stem_width": 4, "model.width": 2, "model.stage_depths": (1,)}
SMALL_VIT = _SMALL | {"model.width": 8, "model.depth": 1, "model.heads": 2, "model.mlp_width": 8}
# The kinds of file that hide among ImageNet's JPEG files.
_ODD = {1: ("CMYK", "JPEG"), 2: ("RGB", "PNG"), 3: ("L", "JPEG")}


def image_file(number, mode="RGB", kind="JPEG"):
    content = io.BytesIO()
    view(number, SIZE).convert(mode).save(content, kind, quality=96, subsampling=0)
    return content.getvalue()


def write_raw(raw, scale=1):
    count, classes = 2 * CLASSES * scale, {}
    for label, synset in enumerate(imagenet_files.listed("labels.txt")[:CLASSES]):
        numbers = range(label, count, CLASSES)
        files = {f"{synset}_{n}.JPEG": image_file(n, *_ODD.get(n, ())) for n in numbers}
        classes[f"{synset}.tar"] = tar(files)
    (raw / imagenet_files.TRAIN_ARCHIVE).write_bytes(tar(classes))
    validation = {f"ILSVRC2012_val_{n + 1:08d}.JPEG": image_file(n) for n in reversed(range(5))}
    (raw / imagenet_files.VALIDATION_ARCHIVE).write_bytes(tar(validation))
    top = "imagenetv2-matched-frequency-format-val"
    test = {f"{top}/{n}/photograph.jpeg": image_file(n) for n in range(3)}
    (raw / imagenet_files.V2_ARCHIVE.name).write_bytes(tar(test, "w:gz"))
    return {"examples.train": count, "examples.validation": 5, "examples.test": 3}
