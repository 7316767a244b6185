"""Adds scores to a Hugging Face data set: python hugging_face.py DATA.parquet"""

import sys

import datasets

from gpu_blur import Scorer


def add_scores(batch: dict, scorer: Scorer) -> dict:
    return {"blur_score": [verdict.blur_score for verdict in scorer(batch["image"])]}


if __name__ == "__main__":
    # Undecoded bytes are faster: only luma is then decoded, at the size that is needed.
    data = datasets.Dataset.from_parquet(sys.argv[1]).cast_column(
        "image", datasets.Image(decode=False)
    )
    data = data.map(add_scores, batched=True, num_proc=2, fn_kwargs={"scorer": Scorer(threads=1)})
    sharp = data.filter(lambda score: score is None or score <= 0.5, input_columns="blur_score")
    print(f"kept {len(sharp)} of {len(data)}")
