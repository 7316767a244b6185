"""Files that state how many samples a set has: `sizes.json`, and Hugging Face's cards."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import yaml
from fsspec.utils import glob_translate

from gpu_blur.destinations.scores import COLUMNS, SAMPLE_FIELD

_FRONT_MATTER = re.compile(r"\A\W*?---[ \t]*\r?\n(.*?\n)---", re.DOTALL)
# The words by which `datasets` finds a split's files.
_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_PLAIN = [{"name": name, "dtype": kind} for name, kind in COLUMNS.items()]
# What `annotate` adds to a file's samples, as a card lists features.
FEATURES: dict[str, list[dict[str, Any]]] = {
    "columns": _PLAIN,
    "lists": [{"name": name, "sequence": kind} for name, kind in COLUMNS.items()],
    "field": [{"name": SAMPLE_FIELD, "struct": _PLAIN}],
}


class Samples(NamedTuple):
    """What became of the samples of one file."""

    path: str  # relative to the file that is rewritten
    kept: int
    dropped: int
    added: str | None = None  # a key of FEATURES
    is_index: bool = False  # It lists the samples, so the files that it names do not count.
    is_written: bool = True


AllSamples = Callable[[], Iterable[Samples]]
Resize = Callable[[int, int, int], int]  # the new size, from the old one and the kept and dropped


def shard_sizes(data: bytes, samples: AllSamples, resize: Resize) -> bytes:
    """Rewrite open_clip's `sizes.json`, which maps each shard's name to its size."""
    sizes = json.loads(data)
    for own in samples():
        if own.path in sizes and own.is_written:
            sizes[own.path] = resize(int(sizes[own.path]), own.kept, own.dropped)
        elif own.path in sizes:
            del sizes[own.path]
    return data if sizes == json.loads(data) else json.dumps(sizes).encode()


def total_size(data: bytes, samples: AllSamples, resize: Resize) -> bytes:
    """Rewrite open_clip's `__len__`, which holds the size of its folder's shards."""
    kept, dropped, _ = _total(own for own in samples() if "/" not in own.path)
    return b"%d" % resize(int(data), kept, dropped)


def saved_info(data: bytes, samples: AllSamples, _: Resize) -> bytes:
    """Add the new columns to the `dataset_info.json` of `save_to_disk`. Its sizes are not read."""
    info = json.loads(data)
    has_added = _add_features(info, _total(own for own in samples() if "/" not in own.path)[2])
    return json.dumps(info, indent=2).encode() if has_added else data


def old_infos(data: bytes, samples: AllSamples, resize: Resize) -> bytes:
    """Rewrite the `dataset_infos.json` of older Hugging Face repositories."""
    infos = json.loads(data)
    for info in infos.values():
        for name, split in (splits := info.get("splits") or {}).items():
            kept, dropped, added = _total(_of_split({}, name, len(splits), samples()))
            split["num_examples"] = resize(split["num_examples"], kept, dropped)
            _add_features(info, added)
    return data if infos == json.loads(data) else json.dumps(infos, indent=2).encode()


def card(data: bytes, samples: AllSamples, resize: Resize) -> bytes:
    """Rewrite a card's split sizes and features in place, so that all other text stays."""
    text = data.decode(errors="surrogateescape")
    if not (match := _FRONT_MATTER.match(text)) or "dataset_info" not in match[1]:
        return data
    head, edits = match[1], dict[tuple[int, int], str]()
    listed = yaml.safe_load(head).get("configs") or []
    configs = {own.get("config_name", "default"): own for own in listed}
    for info in _items(_child(yaml.compose(head, yaml.SafeLoader), "dataset_info")):
        name, splits = _child(info, "config_name"), _items(_child(info, "splits"))
        config = configs.get(name.value if name else "default", {})
        for split in splits:
            size, own = _child(split, "num_examples"), _child(split, "name").value
            kept, dropped, added = _total(_of_split(config, own, len(splits), samples()))
            if size and (kept or dropped):
                new = resize(int(size.value), kept, dropped)
                edits[size.start_mark.index, size.end_mark.index] = str(new)
            if added and (features := _child(info, "features")):
                edits |= _appended(features, FEATURES[added], head)
    for (start, stop), new_text in sorted(edits.items(), reverse=True):
        head = head[:start] + new_text + head[stop:]
    return (text[: match.start(1)] + head + text[match.end(1) :]).encode(errors="surrogateescape")


REWRITERS = {
    "sizes.json": shard_sizes,
    "__len__": total_size,
    "dataset_info.json": saved_info,
    "dataset_infos.json": old_infos,
    "README.md": card,
}
# What they raise for a file that is not as its name says.
FORMAT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError)


def _total(samples: Iterable[Samples]) -> tuple[int, int, str | None]:
    totals: dict[bool, tuple[int, int, str | None]] = {False: (0, 0, None)}
    for own in samples:
        kept, dropped, added = totals.get(own.is_index, (0, 0, None))
        totals[own.is_index] = kept + own.kept, dropped + own.dropped, added or own.added
    return totals[max(totals)]


def _of_split(
    config: dict[str, Any], split: str, splits: int, samples: Iterable[Samples]
) -> Iterator[Samples]:
    folder = re.escape(f"{config['data_dir'].strip('/')}/") if config.get("data_dir") else ""
    files = config.get("data_files")
    if isinstance(files, list) and isinstance(files[0], dict):
        files = {own["split"]: own["path"] for own in files}
    if isinstance(files, dict):
        files = files.get(split, [])
    if files is not None:
        patterns = [files] if isinstance(files, str) else files
        rule = "|".join(glob_translate(own.removeprefix("./")) for own in patterns) or "(?!)"
    else:
        words = _SPLIT_WORDS.get(split, re.escape(split))
        rule = rf"(.*[-._ \d/])?({words})[-._ \d/]" if splits > 1 else ""
    matches = re.compile(f"{folder}(?:{rule})").match
    return (own for own in samples if matches(own.path))


def _add_features(info: dict[str, Any], added: str | None) -> bool:
    if added not in ("columns", "lists") or not info.get("features"):
        return False
    for name, kind in COLUMNS.items():
        value = {"dtype": kind, "_type": "Value"}
        info["features"][name] = (
            {"feature": value, "_type": "Sequence"} if added == "lists" else value
        )
    return True


def _child(node: Any, name: str) -> Any:
    return next((value for key, value in node.value if key.value == name), None)


def _items(node: Any) -> list[Any]:
    return [] if node is None else node.value if isinstance(node, yaml.SequenceNode) else [node]


def _appended(features: Any, more: list[dict[str, Any]], head: str) -> dict[tuple[int, int], str]:
    """Return the edit that adds features to the end of a YAML list."""
    present = {_child(own, "name").value for own in features.value}
    items = [json.dumps(own) for own in more if own["name"] not in present]
    if features.flow_style:
        end = features.end_mark.index - 1
        return {(end, end): "".join(f", {item}" for item in items)}
    end = head.rfind("\n", 0, features.end_mark.index) + 1
    return {(end, end): "".join(f"{' ' * features.start_mark.column}- {own}\n" for own in items)}
