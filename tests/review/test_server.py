"""`gpu-blur review`, as the page and as others reach it."""

import http.client
import io
import json
import random
import signal
import tarfile
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

from gpu_blur import filter_images, relocate, score, storage
from gpu_blur.destinations.selection import Selection
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.collection import Collection, Query
from gpu_blur.sources.containers.tar_search import find_in_tar
from tests.support import containers
from tests.support.browsers import reviewing
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, encoded, photo, sharp_jpeg, write


def ask(address, path="", body=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    target = path if path.startswith("/") else parts.path + path
    connection.request(
        "GET" if body is None else "POST",
        target,
        None if body is None else json.dumps(body),
        headers,
    )
    response = connection.getresponse()
    data = response.read()
    return response.status, json.loads(data) if "json" in response.getheader(
        "Content-Type"
    ) else data


def cards(address, **query):
    view = ask(address, "views", {"threshold": 0.5, "sort": "name", **query})[1]["view"]
    return ask(address, "cards", {"view": view, "start": 0, "count": 500})[1]["cards"]


def picture(address, card, kind="999x999"):
    return Image.open(io.BytesIO(ask(address, f"pictures/{card['id']}/{kind}")[1]))


def test_only_the_users_own_page_gets_in(archive, tmp_path):
    score(archive, tmp_path / "out")
    with reviewing(tmp_path / "out") as (address, process):
        listening = {
            own.laddr.ip for own in process.net_connections() if own.status == psutil.CONN_LISTEN
        }
        assert listening == {"127.0.0.1"}
        mark = {"ids": [0], "label": "sharp"}
        for path in ("/", "/wrong/", "/wrong/pictures/0/full", "//pictures/0/full", "/favicon.ico"):
            assert ask(address, path)[0] == 403
        for headers in (
            {"Host": "example.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert ask(address, **headers)[0] == ask(address, "marks", mark, **headers)[0] == 403
        assert ask(address, "marks", {})[1]["marks"] == 0
        tunnel = {"Host": "localhost:1234", "Origin": "http://localhost:1234"}
        assert ask(address, "marks", mark, **tunnel)[1]["marks"] == 1
        for path in ("pictures/24/full", "pictures/-1/full", f"pictures/..{archive}/sharp/0_0.jpg"):
            assert ask(address, path)[0] == 404
        assert ask(address, "marks", {"ids": [0], "label": "=1"})[0] == 400
        port = urlsplit(address).port
        assert "cannot be used" in run("review", tmp_path / "out", "--port", port, status=2).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_pictures_come_from_files_containers_and_stores(tmp_path, bucket):
    folder, sides = tmp_path / "in", range(100, 104)
    images = [sharp_jpeg(side) for side in sides]
    containers.webdataset_tar(folder / "a.tar", images)
    containers.webdataset_tar(folder / "b.tar.gz", images)
    containers.plain_tar(folder / "c.tar", [("same.jpg", own) for own in images])
    containers.plain_zip(folder / "d.zip", {f"{n}.jpg": own for n, own in enumerate(images)})
    containers.hugging_face_parquet(folder / "e.parquet", images)
    storage.write_file(f"{bucket}/a.tar", (folder / "a.tar").read_bytes())
    write(folder / "caf\udce9.png", encoded(photo().resize((90, 90)), "PNG"))
    score([folder, bucket], tmp_path / "out")
    with reviewing(tmp_path / "out") as (address, _):
        found = cards(address)
        assert len(found) == 25
        for card in found:
            assert (
                picture(address, card).width
                == picture(address, card, "full").width
                == card["width"]
            )
        assert picture(address, found[0], "50x80").size == (50, 50)
        write(folder / "a.tar", b"changed")
        assert ask(address, f"pictures/{found[0]['id']}/map") == (
            410,
            b"it has changed since scoring",
        )


def test_pictures_are_the_right_way_up(tmp_path):
    from PIL import ImageOps

    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        write(tmp_path / f"in/{orientation}.jpg", encoded(photo("coffee.png"), exif=exif))
    score(tmp_path / "in", tmp_path / "out")
    with reviewing(tmp_path / "out") as (address, _):
        for card in cards(address):
            expected = np.asarray(ImageOps.exif_transpose(Image.open(card["path"])), int)
            assert np.abs(picture(address, card) - expected).mean() < 5


def test_saved_marks_are_used_and_stay_with_their_files(archive, tmp_path):
    out, marks = tmp_path / "out", tmp_path / "out/_gpu_blur_marks.csv"
    score(archive, out)
    with reviewing(out) as (address, _):
        for label in ("sharp", "blurred"):
            view = ask(address, "views", {"threshold": 0.5, "folder": str(archive / label)})[1]
            ask(address, "marks", {"view": view["view"], "label": label})
        ask(
            address,
            "marks",
            {"ids": [own["id"] for own in cards(address, name="blurred/0_")], "label": "sharp"},
        )
    relocate(out, archive, archive := archive.rename(tmp_path / "moved"))
    assert filter_images(out, tmp_path / "clean").counts["kept"] == 14
    write(archive / "blurred/0_0.jpg", blurred_jpeg())
    assert '"n": 23' in run("evaluate", marks, "--json").stdout
    score(archive, out)
    assert filter_images(out, tmp_path / "cleaner").counts["kept"] == 13
    table = write(tmp_path / "mine.csv", b"path,label,note\na.jpg,sharp,dear\n")
    assert "not a marks file" in run("review", out, "--marks", table, status=2).stderr


@pytest.mark.parametrize("seed", range(3))
def test_the_page_and_filter_agree_on_every_image(tmp_path, seed):
    rng, choices = random.Random(seed), [sharp_jpeg(64), blurred_jpeg(64), b"junk"]
    names = [
        f"{folder}/{stem}.{end}"
        for folder in ("images", "masks")
        for stem in "abcdefgH"
        for end in ("jpg", "png", "CR2")
    ]
    files = {name: rng.choice(choices) for name in rng.sample(names, 28)}
    for name, data in files.items():
        write(tmp_path / "in" / name, data)
    containers.plain_zip(tmp_path / "in/a.zip", files)
    score(tmp_path / "in", tmp_path / "out")
    results = StoredResults(tmp_path / "out")
    collection = Collection(results, results.marks_path)
    for label in ("sharp", "blurred", None, "blurred"):
        collection.mark([(np.array(rng.sample(range(len(collection)), 4), np.int32), label)])
        shown = collection.cards(collection.select(Query(0.5, "blurred")))
        rows = Selection(blurred=True).rows(results)
        expected = {(row.entry.path, row.member) for row in rows if row.is_kept and not row.is_mask}
        assert {(card["path"], card["member"]) for card in shown} == expected


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_bisection_finds_every_image_of_a_tar(tmp_path, form):
    rng, members = random.Random(form), {}
    for number in rng.sample(range(200), 200):
        stem = "x" * rng.choice([1, 150]) + str(number)
        members |= {f"{stem}.jpg": rng.randbytes(rng.choice([9, 999, 99_999])), f"{stem}.txt": b"a"}
    entry = storage.entry_of(str(containers.plain_tar(tmp_path / "a.tar", members, format=form)))
    ranks = {name: rank for rank, name in enumerate(list(members)[::2])}
    assert all(find_in_tar(entry, name, ranks.get) == members[name] for name in ranks)
