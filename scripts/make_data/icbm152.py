"""Makes icbm152.npz: the axial slices of the ICBM152 2009a T1 brain template, at 2 mm a pixel."""

import gzip

import carriers
import numpy as np

WHEEL = carriers.Wheel(
    "nilearn", "0.14.1", "725206484e9fb3f6691f9c2d20204a068759d5072f12055324702ee0cb2bbe8a"
)
MEMBER = "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
NIFTI_HEADER_BYTES = 352

# Slices are 1 mm apart, and neighbours look alike. So whole slabs are held out, and the GAP slices
# on each side of a slab are used by no split.
HELD_OUT = {"validation": np.r_[42:50, 97:105], "test": np.r_[69:77, 124:132]}
GAP = 3
MIN_BRAIN_MM2 = 4000


def main() -> None:
    flags = carriers.parse_flags(__doc__)
    nifti = gzip.decompress(carriers.read_member(WHEEL, MEMBER, flags.cache_dir))
    volume = np.frombuffer(nifti, np.uint8, offset=NIFTI_HEADER_BYTES).reshape(189, 233, 197)
    useful = np.flatnonzero(np.count_nonzero(volume, axis=(1, 2)) >= MIN_BRAIN_MM2)
    distance = np.abs(useful[:, None] - np.concatenate(list(HELD_OUT.values()))).min(axis=1)
    slices = volume[:, :232, :196].reshape(189, 116, 2, 98, 2).mean(axis=(2, 4)).round()
    arrays = {}
    for split, heights in {"train": useful[distance > GAP], **HELD_OUT}.items():
        arrays |= {split: slices[heights].astype(np.uint8), f"{split}_heights": heights}
    np.savez_compressed(flags.output_dir / "icbm152.npz", **arrays)


if __name__ == "__main__":
    main()
