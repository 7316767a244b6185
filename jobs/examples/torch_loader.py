"""Scores in a DataLoader's workers: python torch_loader.py FOLDER"""

import sys
from pathlib import Path

from torch.utils.data import DataLoader, Dataset

from gpu_blur import Scorer


class Photos(Dataset):
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder).rglob("*.jpg"))
        self.scorer = Scorer(device="cpu", threads=1)  # The GPU is left to the training.

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict:
        path = self.paths[index]
        return {"path": str(path), "keep": not self.scorer(path).is_blurred}


if __name__ == "__main__":
    loader = DataLoader(Photos(sys.argv[1]), batch_size=8, num_workers=2)
    print(f"kept {sum(int(batch['keep'].sum()) for batch in loader)}")
