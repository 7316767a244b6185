"""Scores a column of image bytes: python dask_dataframe.py DATA.parquet"""

import sys

import dask.dataframe as dd
import pandas as pd

from gpu_blur import Scorer


def scores(images: pd.Series, scorer: Scorer) -> pd.Series:
    values = [verdict.blur_score for verdict in scorer.score_batch(images)]
    return pd.Series(values, images.index, "float64")


if __name__ == "__main__":
    frame = dd.read_parquet(sys.argv[1])
    frame["blur_score"] = frame["jpg"].map_partitions(
        scores, Scorer(threads=1), meta=("blur_score", "float64")
    )
    print(f"kept {(~(frame['blur_score'] > 0.5)).sum().compute()}")
