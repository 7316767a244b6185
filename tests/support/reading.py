"""Reads and copies containers without scoring them."""

import random
from collections import Counter

from gpu_blur import storage
from gpu_blur.destinations.writer import Destination
from gpu_blur.sources.containers import container_for
from gpu_blur.sources.containers.member_filter import MemberFilter
from gpu_blur.sources.reading import read_shard
from gpu_blur.sources.shard import Shard
from gpu_blur.status import Rejected


def slices_of(path, count=1, image_key=None):
    container, entries = container_for(str(path)), [storage.entry_of(str(path))]
    shards, located = [], None
    for number in range(count):
        located = container.locate(
            Shard(entries, container.name, number, count, image_key), located
        )
        shards.append(located)
    return shards


def plain(items):
    """Return (member, bytes) for each item, or (member, "status: cause")."""
    return [
        (key.member, f"{got.verdict.status}: {got}" if isinstance(got, Rejected) else got)
        for key, got in items
    ]


def read(path, slices=1, image_key=None, wanted=lambda _: True):
    """Return a container's items and what was skipped. The slices are read in a random order."""
    shards, skipped = slices_of(path, slices, image_key), Counter()
    shuffled = random.Random(slices).sample(shards, slices)
    found = {shard.slice: plain(read_shard(shard, wanted, skipped)) for shard in shuffled}
    return [item for number in range(slices) for item in found[number]], skipped


def contents(path, slices=1, image_key=None):
    return dict(read(path, slices, image_key)[0])


def copied(path, folder, is_kept, image_key=None):
    """Copy a container, keeping the images whose bytes pass `is_kept`. Return it and the losses."""
    rows = [(name, is_kept(data)) for name, data in read(path, 1, image_key)[0] if name]
    has_file_names = container_for(str(path)).has_file_names
    kept = MemberFilter(rows, keeps_imageless=True, has_file_names=has_file_names)
    destination = Destination(str(folder), str(path.parent), "", is_resumed=False)
    lost = container_for(str(path)).copy(storage.entry_of(str(path)), kept, destination.create)
    return folder / path.name, lost + kept.unscored
