"""The run record: what a result folder was made with, and whether it is finished."""

import json
from dataclasses import asdict, dataclass, field

from gpu_blur.errors import UsageError
from gpu_blur.sources import store, writing
from gpu_blur.sources.names import RUN_RECORD

FORMAT_VERSION = 1


@dataclass
class Record:
    model: str  # its checksum
    threshold: float
    image_key: str | None = None
    device: str = "auto"
    inputs: list[str] = field(default_factory=list)  # folders and lists that held images
    plan: list[int] | None = None
    finished: bool = False
    command: str = ""  # that resumes it
    counts: dict[str, int] = field(default_factory=dict)
    decoded_by: dict[str, int] = field(default_factory=dict)
    part_count: int | None = None
    written_by: str = ""
    format: int = FORMAT_VERSION

    def save(self, folder: str, owner: str) -> None:
        text = json.dumps(asdict(self), indent=1) + "\n"
        writing.write_file(f"{folder}/{RUN_RECORD}", text.encode(), owner)


def load_record(folder: str) -> Record | None:
    try:
        fields = json.loads(store.read_file(f"{folder}/{RUN_RECORD}"))
        if fields["format"] > FORMAT_VERSION:
            raise UsageError(f"{folder} was written by a newer gpu_blur; upgrade to open it")
        return Record(**fields)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder}/{RUN_RECORD} is damaged; --overwrite starts anew") from error
