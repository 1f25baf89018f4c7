"""Image operations against JAX, SciPy, scikit-image, closed forms and figures of TensorFlow's."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import color, exposure, transform

from algoperf_like._workloads.shared import imagenet, images
from algoperf_like._workloads.shared.randaugment import OPERATIONS, randaugment
from tests.full_size.samples import imagenet as samples
from tests.full_size.samples.photographs import view

PHOTOGRAPH = np.asarray(view(0, (224, 224))) // 8 * 7 + 10  # short of black and of white
X = PHOTOGRAPH.astype(float)


def bicubic(image, size):
    resize = jax.jit(lambda x: jax.image.resize(x, (size, size, 3), "cubic", antialias=False))
    return np.clip(resize(image.astype(np.float32)), 0, 255)


@pytest.mark.parametrize("shape", [(500, 375), (60, 224), (2, 1)])
def test_resizing_is_bicubic_without_antialiasing(shape):
    image = np.asarray(view(1, shape))
    np.testing.assert_allclose(images.resize(image, 224), bicubic(image, 224), atol=0.51)


def test_evaluation_takes_the_central_seven_eighths():
    image = np.asarray(view(2, (500, 375)))
    found = imagenet.evaluation_example(224, (image, 3))["inputs"]
    np.testing.assert_allclose(found, bicubic(image[24:352, 86:414], 224), atol=0.51)


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG")])
def test_every_kind_of_file_decodes_to_its_colours(mode, kind):
    decoded = images.decode(samples.image_file(1, mode, kind))
    assert np.abs(decoded - np.asarray(view(1, samples.SIZE), float)).mean() < 3


# The 10%, 50% and 90% quantiles of top, left, height and width, then the mean share of the area,
# in 20,000 draws of TensorFlow 2.22's stateless_sample_distorted_bounding_box.
@pytest.mark.parametrize(
    ("shape", "quantiles", "share"),
    [
        ((375, 500), [[5, 45, 141], [17, 103, 240], [159, 255, 351], [161, 257, 384]], 0.3865),
        ((500, 100), [[41, 207, 373], [0, 5, 16], [69, 82, 107], [73, 87, 98]], 0.1473),
    ],
)
def test_random_crops_are_distributed_as_tensorflows(shape, quantiles, share):
    generator = np.random.default_rng(0)
    boxes = np.array([b for _ in range(5000) if (b := images.random_box(*shape, generator))])
    shares = boxes[:, 2:].prod(axis=1) / np.prod(shape)
    found = np.quantile(boxes, [0.1, 0.5, 0.9], axis=0).T
    np.testing.assert_allclose(found, quantiles, rtol=0.03, atol=2)
    assert shares.mean() == pytest.approx(share, rel=0.02)
    assert shares.min() >= 0.1 and (boxes[:, :2] + boxes[:, 2:] <= shape).all()


def test_half_of_the_training_crops_are_mirrored():
    ramp = np.broadcast_to(np.arange(60, dtype=np.uint8)[:, None], (50, 60, 3))
    generator = np.random.default_rng(0)
    crops = [
        imagenet.training_example(4, False, (ramp, 0), generator)["inputs"] for _ in range(200)
    ]
    assert 80 < sum(crop[0, 0, 0] > crop[0, -1, 0] for crop in crops) < 120


def stretched(pivot):
    return pivot + 1.9 * (X - pivot)


def smoothed():
    kernel = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[..., None] / 13
    inner, whole = ndimage.convolve(X, kernel), X.copy()
    whole[1:-1, 1:-1] = inner[1:-1, 1:-1]
    return whole


def per_channel(function):
    return np.stack([function(PHOTOGRAPH[..., channel]) for channel in range(3)], axis=-1)


def equalised(channel):
    """scikit-image counts the pixels up to a level, and Pillow those below it."""
    return 255 * (exposure.equalize_hist(channel) - np.bincount(channel.ravel())[channel] / 224**2)


COLOUR_REFERENCES = {
    "auto_contrast": lambda: per_channel(
        lambda c: exposure.rescale_intensity(c, "image", (0, 255))
    ),
    "equalise": lambda: per_channel(equalised),
    "invert": lambda: 255 - X,
    "posterise": lambda: X // 16 * 16,
    "solarise": lambda: 255 - X,
    "solarise_add": lambda: X + 110 * (X < 128),
    "colour": lambda: stretched(color.rgb2yiq(X)[..., :1]),
    "contrast": lambda: stretched(196),
    "brightness": lambda: stretched(0),
    "sharpness": lambda: stretched(smoothed()),
}


def warped(matrix=((1, 0), (0, 1)), offset=(0, 0)):
    options = {"order": 0, "mode": "grid-constant", "cval": 128}
    return per_channel(lambda c: ndimage.affine_transform(c, matrix, offset, **options))


MOVE_REFERENCES = {
    "rotate": lambda sign: transform.rotate(X, 30 * sign, order=0, cval=128, clip=False),
    "shear_x": lambda sign: warped(((1, 0), (0.3 * sign, 1))),
    "shear_y": lambda sign: warped(((1, 0.3 * sign), (0, 1))),
    "translate_x": lambda sign: warped(offset=(0, 100 * sign)),
    "translate_y": lambda sign: warped(offset=(100 * sign, 0)),
}


def applied(name, seed=0):
    return np.asarray(OPERATIONS[name](Image.fromarray(PHOTOGRAPH), np.random.default_rng(seed)))


@pytest.mark.parametrize("name", COLOUR_REFERENCES)
def test_a_colour_operation_equals_its_reference(name):
    levels = 5 if name == "equalise" else 2  # which rounds its step down
    np.testing.assert_allclose(applied(name), COLOUR_REFERENCES[name]().clip(0, 255), atol=levels)


@pytest.mark.parametrize("name", MOVE_REFERENCES)
def test_a_move_equals_its_reference_in_both_directions(name):
    found = [applied(name, seed) for seed in range(4)]
    for sign in (1, -1):
        expected = MOVE_REFERENCES[name](sign)
        # A shear puts every tenth line midway between two pixels, and either is right.
        least = 0.9 if "shear" in name else 0.99
        assert max((image == expected).all(axis=-1).mean() for image in found) > least


def test_cutting_out_greys_a_square_that_may_cross_the_edge():
    cuts = [(applied("cut_out", seed) != PHOTOGRAPH).any(axis=-1) for seed in range(20)]
    sides = {int(cut.any(axis=axis).sum()) for cut in cuts for axis in (0, 1)}
    assert max(sides) == 80 and 40 <= min(sides) < 80
    assert (applied("cut_out")[cuts[0]] == 128).all()


def test_randaugment_applies_two_of_its_sixteen_operations(monkeypatch):
    assert {*COLOUR_REFERENCES, *MOVE_REFERENCES, "cut_out"} == set(OPERATIONS)
    calls, generator = [], np.random.default_rng(0)
    for name in OPERATIONS:
        monkeypatch.setitem(OPERATIONS, name, lambda image, _, n=name: calls.append(n) or image)
    for _ in range(100):
        randaugment(PHOTOGRAPH, generator)
    assert (len(calls), len(set(calls))) == (200, 16)


def test_shifts_and_flips_are_the_crops_of_the_padded_image():
    image = PHOTOGRAPH[100:108, 100:108]
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
    crops = [padded[top : top + 8, left : left + 8] for top in range(5) for left in range(5)]
    found = images.shift_and_flip(np.stack([image] * 600), np.random.default_rng(0), 2, flip=True)
    expected = {view.tobytes() for crop in crops for view in (crop, crop[:, ::-1])}
    assert {moved.tobytes() for moved in found} == expected
