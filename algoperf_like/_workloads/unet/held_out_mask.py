"""The random numbers behind the one k-space mask that all of fastmri's held-out slices share.

Which columns that mask keeps moves the SSIM, so the published targets hold for it alone. AlgoPerf
draws it with TensorFlow, from the seed 0.
"""

import functools

import numpy as np

_WORD = 2**32 - 1
_SEED_KEY = (0x3EC8F720, 0x02461E29)  # with which TensorFlow scrambles a seed


@functools.cache
def draws(count: int) -> np.ndarray:
    """What `tf.random.stateless_uniform([count], seed=[0, 0])` returns on a CPU."""
    scrambled = _philox((0, 0, 0, 0), _SEED_KEY)
    blocks = [_philox((block, 0, *scrambled[2:]), scrambled[:2]) for block in range(count // 4 + 1)]
    mantissas = np.ravel(blocks)[:count] % 2**23
    return mantissas / 2**23


def _philox(counter: tuple[int, ...], key: tuple[int, ...]) -> tuple[int, ...]:
    """Philox 4x32-10 (Salmon et al., 2011). NumPy has only the 4x64 form."""
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = (
            second >> 32 ^ counter[1] ^ key[0],
            second & _WORD,
            first >> 32 ^ counter[3] ^ key[1],
            first & _WORD,
        )
        key = (key[0] + 0x9E3779B9 & _WORD, key[1] + 0xBB67AE85 & _WORD)
    return counter
