"""S3 as a real server does it: rights, ETags, pages, and what each command asks for."""

import json
import os
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import pytest

from gpu_blur import UnfinishedRunError, UsageError, score, storage
from gpu_blur.destinations.copies import CopyWriter
from gpu_blur.destinations.driver import write_destination
from gpu_blur.storage.remote.s3 import S3Store
from tests.support import containers
from tests.support.commands import run
from tests.support.faulty_proxy import faulty_proxy
from tests.support.photos import blurred_jpeg, sharp_jpeg


@pytest.fixture
def bucket(minio, use_settings):
    use_settings(minio.keys())
    return minio.new_bucket()


@pytest.fixture
def proxy(minio, bucket, use_settings):
    with faulty_proxy(minio.port) as proxy:
        use_settings({"AWS_ENDPOINT_URL": proxy.url})
        yield proxy


def rights_on(prefix, *actions):
    bucket, _, key = prefix.removeprefix("s3://").partition("/")
    allow, arn = {"Effect": "Allow"}, f"arn:aws:s3:::{bucket}"
    within = {"StringLike": {"s3:prefix": f"{key}/*"}}
    return [
        {**allow, "Action": [f"s3:{name}" for name in actions], "Resource": f"{arn}/{key}/*"},
        {**allow, "Action": "s3:ListBucket", "Resource": arn, "Condition": within},
    ]


def test_every_command_with_rights_on_prefixes_only(minio, bucket, use_settings, tmp_path):
    for path in containers.one_of_each(tmp_path):
        minio.put(f"{bucket}/in/{path.name}", path.read_bytes())
    minio.put(f"{bucket}/in/x/a b+c?.jpg", blurred_jpeg())
    minio.put(f"{bucket}/in/list.txt", b"x/a b+c?.jpg\ngone.jpg\n")
    writing = ("GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload")
    rights = rights_on(f"{bucket}/in", "GetObject")
    rights += rights_on(f"{bucket}/out", *writing) + rights_on(f"{bucket}/clean", *writing)
    use_settings(minio.keys(*rights))
    inputs = [f"{bucket}/in", f"{bucket}/in/list.txt", f"{bucket}/in/*.tar"]
    done = run("score", *inputs, "-o", f"{bucket}/out", "--isolate")
    assert "50 images: 49 ok, 1 missing" in done.stderr
    again = score(inputs, f"{bucket}/out")
    assert (again.scored_now, len(again.table())) == (0, 50)

    write_destination(f"{bucket}/out", f"{bucket}/clean", CopyWriter())
    clean = score(f"{bucket}/clean", f"{bucket}/out/a/rows.csv")
    assert (clean.images, clean.blurred, len(clean.table())) == (
        49 - again.blurred,
        0,
        clean.images,
    )
    with pytest.raises(UsageError, match="does not exist"):
        score(f"{bucket}/in/nothing")
    with pytest.raises(UnfinishedRunError, match=r"Forbidden|Denied"):
        score(f"{bucket}/private")


def test_an_out_without_the_right_to_delete(minio, bucket, use_settings):
    minio.put(f"{bucket}/p/in/a.jpg", sharp_jpeg())
    use_settings(minio.keys(*rights_on(f"{bucket}/p", "GetObject", "PutObject")))
    assert [score(f"{bucket}/p/in", f"{bucket}/p/out").scored_now for _ in range(2)] == [1, 0]
    minio.put(f"{bucket}/p/in/b.jpg", sharp_jpeg())
    with pytest.raises(UnfinishedRunError, match="DeleteObject"):
        score(f"{bucket}/p/in", f"{bucket}/p/out")


def test_a_public_bucket_needs_the_setting_that_the_message_names(minio, bucket, tmp_path):
    minio.put(f"{bucket}/p/a.jpg", sharp_jpeg())
    statements = [rule | {"Principal": "*"} for rule in rights_on(f"{bucket}/p", "GetObject")]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    minio.client.put_bucket_policy(Bucket=bucket.removeprefix("s3://"), Policy=policy)
    env = {name: value for name, value in os.environ.items() if "_KEY" not in name}
    env |= {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
    assert "FSSPEC_S3_ANON=true" in run("score", f"{bucket}/p", env=env, status=3).stderr
    assert "1 ok" in run("score", f"{bucket}/p", env=env | {"FSSPEC_S3_ANON": "true"}).stderr


def test_a_glob_lists_only_what_it_can_match(minio, bucket, proxy):
    for key in ("shard-1.jpg", "shard-2/a.jpg", "other/shard-3.jpg", "d/1/x/a.jpg", "d/1/y/a.jpg"):
        minio.put(f"{bucket}/{key}", sharp_jpeg())
    found = score([f"{bucket}/shard-*", f"{bucket}/d/*/x/*.jpg"]).table()["path"].to_pylist()
    assert found == [f"{bucket}/{key}" for key in ("d/1/x/a.jpg", "shard-1.jpg", "shard-2/a.jpg")]
    queries = [parse_qs(urlsplit(path).query) for _, path in proxy.requests if "list-type" in path]
    listed = {query.get("prefix", [""])[0] for query in queries if "max-keys" not in query}
    assert listed == {"shard-", "shard-2/", "d/", "d/1/x", "d/1/x/"}


def test_an_object_replaced_within_one_second_is_noticed_by_its_etag(minio, bucket, tmp_path):
    for attempt in range(20):
        minio.put(uri := f"{bucket}/{attempt}.jpg", sharp_jpeg().ljust(50_000, b"\0"))
        before = storage.entry_of(uri)
        score(uri, out := tmp_path / str(attempt))
        minio.put(uri, blurred_jpeg().ljust(50_000, b"\0"))
        if storage.entry_of(uri)[:3] == before[:3]:
            assert score(uri, out).blurred == 1
            return
    pytest.skip("the machine is too busy to write twice in one second")


def test_filter_makes_three_requests_per_image(minio, bucket, proxy, tmp_path):
    for number in range(10):
        minio.put(f"{bucket}/in/{number}.jpg", sharp_jpeg())
    score(f"{bucket}/in", tmp_path / "out")
    proxy.requests.clear()
    write_destination(tmp_path / "out", f"{bucket}/clean", CopyWriter())
    methods = Counter(method for method, path in proxy.requests if ".jpg" in path)
    assert methods == {"HEAD": 10 + 1, "GET": 10, "PUT": 10}  # one to see that the set is there


def test_a_directory_bucket_which_lists_in_no_order(minio, bucket, monkeypatch):
    for key in ("b.jpg", "a/x.jpg", "c.jpg", "a.jpg"):
        minio.put(f"{bucket}/{key}", sharp_jpeg())
    in_order = S3Store._list
    monkeypatch.setattr(S3Store, "_list", lambda *given: reversed(list(in_order(*given))))
    monkeypatch.setattr(S3Store, "_is_directory_bucket", True)
    paths = score([bucket, f"{bucket}/b*"]).table()["path"].to_pylist()
    assert paths == [f"{bucket}/{key}" for key in ("a.jpg", "a/x.jpg", "b.jpg", "c.jpg")]
