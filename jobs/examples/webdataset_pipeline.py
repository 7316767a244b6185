"""Drops blurred samples as they stream: python webdataset_pipeline.py 'data-{000..009}.tar'"""

import sys

import webdataset

from gpu_blur import Scorer

if __name__ == "__main__":
    scorer = Scorer()
    samples = webdataset.WebDataset(sys.argv[1], shardshuffle=False)
    sharp = samples.select(lambda sample: not scorer(sample["jpg"]).is_blurred).decode("pil")
    print(f"kept {sum(1 for _ in sharp)}")
