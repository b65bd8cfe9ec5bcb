import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import ConfigError
from logkeel.stores.options import Bucket, parse_url


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("s3://b", Bucket(scheme="s3", name="b", prefix="")),
        (" S3://b/prod/\n", Bucket(scheme="s3", name="b", prefix="prod/")),
        ("gs://b.c_d/x y/%41#@", Bucket(scheme="gs", name="b.c_d", prefix="x y/%41#@/")),
        ("az://my-backups/prod", Bucket(scheme="az", name="my-backups", prefix="prod/")),
        ("file:///var/a%20b", Path("/var/a b")),
        ("file://localhost/var", Path("/var")),
        ("/var/a%20b", Path("/var/a%20b")),
        ("backup-10:30", Path("backup-10:30").absolute()),
        ("./s3:x", Path("s3:x").absolute()),
        ("~/backup", Path.home() / "backup"),
    ],
)
def test_a_url_names_its_place(url, place):
    assert parse_url(url) == place


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        *(
            (url, "s3://bucket/prefix")
            for url in ("", "s3:/x", "s3:x", "s3//x", "gcs://x", "blob://x", "s3://")
        ),
        ("arn:aws:s3:::bucket", "s3://bucket/prefix"),
        ("https://me:hunter2@host/b", "store.endpoint"),
        ("s3://host:9000/b", "store.endpoint"),
        ("s3://me:hunter2@b/p", "store.access_key_id"),
        ("s3://me:hunter2/more@b/p", "store.access_key_id"),
        ("s3://b/p?secret=hunter2", "parameters"),
        ("s3://b//p", "prefix"),
        ("s3://b/../p", "prefix"),
        ("s3://b--use1-az4--x-s3/prod", "S3 Express"),
        ("s3://point--use1-az4--xa-s3", "S3 Express"),
        *((f"az://{name}/p", "container name") for name in ("", "ab", "Backups", "a--b", "a.b", "a" * 64)),
        *(
            (url, "az://container/prefix")
            for url in (
                "az:/backups",
                "azure://backups",
                "abfss://backups@acct.dfs.core.windows.net/p",
                "az://acct.blob.core.windows.net/backups",
                "https://acct.blob.core.windows.net/backups?sig=hunter2",
                "AccountName=acct;AccountKey=hunter2",
            )
        ),
        ("az://backups/p?sig=hunter2", "store.sas_token"),
        ("file://var/x", "three slashes"),
    ],
)
def test_a_mistaken_url_says_what_to_write(url, fix):
    with pytest.raises(ConfigError, match=fix) as caught:
        parse_url(url)
    assert "hunter2" not in str(caught.value)


def test_no_cloud_library_is_loaded_before_it_is_needed():
    script = "import sys, logkeel.stores.opening, logkeel.config.store; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"azure", "botocore", "gcloud", "aiohttp"} & set(loaded.split())


@settings(max_examples=30)
@given(st.sampled_from(["s3", "gs"]), st.lists(st.text("aZ9é%#@+_-", min_size=1), max_size=3))
def test_any_bucket_survives_a_round_trip_through_its_url(scheme, folders):
    bucket = Bucket(scheme=scheme, name="b.c-d", prefix="".join(f"{folder}/" for folder in folders))
    assert parse_url(bucket.url) == bucket
