import base64
import random
import re
import shutil

import pytest

from logkeel.errors import ConfigError, ObjectMissing, StoreDenied, StoreError, StoreUnavailable
from tests.support.certificates import Authority
from tests.support.fault_proxy import error_reply, reply
from tests.support.stores.servers import SECRET_KEY, Minio, bucket_of, documented_policy


@pytest.fixture
def server(minio):
    return minio


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """MinIO with HTTPS, a region and a KMS key."""
    folder = tmp_path_factory.mktemp("secure-minio")
    env = {
        "MINIO_SITE_REGION": "eu-west-1",
        "MINIO_KMS_SECRET_KEY": "backup-key:" + base64.b64encode(bytes(range(32))).decode(),
    }
    with Minio(folder, authority=Authority(folder), env=env) as server:
        yield server


async def test_https_works_with_a_custom_authority(secure, opened):
    store = await opened(secure.store_config(), region="eu-west-1")
    for size in (300, 3 * 2**20):
        data = random.Random(size).randbytes(size)
        await store.put(f"a/{size}", data)
        assert await store.get(f"a/{size}") == data
    await store.delete([listed.key for listed in await store.list("a/")])
    assert await store.list("") == []


async def test_an_unknown_authority_is_named_and_a_replaced_file_is_picked_up(secure, opened, tmp_path):
    with pytest.raises(StoreError, match=r"not trusted.*store\.ca_file"):
        await (await opened(secure.store_config(), ca_file=None)).list("")
    other = Authority(tmp_path, "other")
    store = await opened(secure.store_config(), ca_file=other.ca_file)
    with pytest.raises(StoreError, match="not trusted"):
        await store.list("")
    shutil.copy(secure.ca_file, other.ca_file)
    assert await store.list("") == []


async def test_the_wrong_scheme_is_named(minio, secure, opened):
    store = await opened(minio.store_config(), endpoint=minio.endpoint.replace("http", "https"))
    with pytest.raises(StoreError, match=r"begin store\.endpoint with http://"):
        await store.list("")
    store = await opened(secure.store_config(), endpoint=secure.endpoint.replace("https", "http"), attempts=1)
    with pytest.raises(StoreError, match=r"store\.endpoint"):
        await store.list("")


async def test_a_ca_file_without_certificates_is_refused_at_once(minio, opened, tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read store\.ca_file"):
        await opened(minio.store_config(), ca_file=tmp_path / "ca")
    (tmp_path / "ca").write_text("hello")
    with pytest.raises(ConfigError, match="PEM"):
        await opened(minio.store_config(), ca_file=tmp_path / "ca")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"sse": "AES256"}, "AES256"), ({"sse_kms_key_id": "backup-key"}, "aws:kms")],
)
async def test_server_side_encryption_is_applied(secure, opened, settings, expected):
    section = secure.store_config()
    store = await opened(section, **settings)
    assert await store.create("a", b"secret")
    assert secure.s3.head_object(Bucket=bucket_of(section), Key="prod/a")["ServerSideEncryption"] == expected


async def test_encryption_that_the_server_cannot_give_fails_the_write(minio, opened):
    store = await opened(minio.store_config(), sse_kms_key_id="nope")
    for call in (store.put("a", b"x"), store.create("a", b"x")):
        with pytest.raises(StoreDenied, match=r"store\.sse_kms_key_id"):
            await call


@pytest.mark.parametrize("size", [1, 2**20])
async def test_a_wrong_region_is_corrected_when_the_server_names_the_right_one(secure, opened, size):
    store = await opened(secure.store_config(), region="us-west-2")
    await store.put("a", bytes(size))
    assert await store.get("a") == bytes(size)


async def test_a_large_body_asks_before_it_is_sent_and_follows_a_temporary_redirect(
    minio, fault_proxy, opened
):
    proxy, data = fault_proxy(minio.endpoint), bytes(3 * 2**20)
    store = await opened(minio.store_config(), endpoint=proxy.endpoint, attempts=1)

    async def redirect(request):
        return reply(307, headers={"Location": proxy.endpoint + request.target})

    proxy.inject(redirect, times=1)
    await store.put("a/large", data)
    assert proxy.counts == {"put": 2}
    assert await store.get("a/large") == data


@pytest.mark.parametrize("size", [256 * 1024 + 1, 5 * 2**20])
async def test_a_large_upload_needs_no_100_continue(proxied, proxy, size):
    data = random.Random(size).randbytes(size)
    await proxied.put("a/put", data)
    assert await proxied.create("a/created", data)
    assert proxy.counts["put"] == 2
    assert await proxied.get("a/put") == await proxied.get("a/created") == data


@pytest.mark.parametrize("tls", [False, True])
async def test_a_refusal_that_comes_before_the_end_of_a_large_upload_is_named(minio, secure, opened, tls):
    section = secure.store_config() | {"region": "eu-west-1"} if tls else minio.store_config()
    store = await opened(section, secret_access_key="wrong")
    with pytest.raises(StoreDenied, match="SignatureDoesNotMatch"):
        await store.put("a/large", bytes(32 * 2**20))


async def test_a_wrong_region_is_otherwise_named(proxied, proxy):
    for status, code in ((400, "AuthorizationHeaderMalformed"), (301, "PermanentRedirect")):
        proxy.heal()
        proxy.fail(status, code)
        with pytest.raises(StoreError, match=r"set store\.region"):
            await proxied.put("a", b"x")
    assert proxy.counts.total() == 2


async def test_the_region_comes_from_aws_region(minio, proxy, opened, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    await (await opened(minio.store_config(), endpoint=proxy.endpoint)).list("")
    assert "/ap-south-1/s3/" in proxy.recent[0].headers["authorization"]


async def test_the_documented_policy_is_enough_and_reaches_no_further(minio, opened):
    section = minio.store_config()
    section |= minio.temporary_keys(documented_policy(section))
    store = await opened(section)
    assert await store.create("a/1", b"x")
    await store.put("a/2", b"y")
    assert await store.folders("") == ["a"]
    await store.delete([listed.key for listed in await store.list("")])
    with pytest.raises(ObjectMissing):
        await store.get("a/1")
    with pytest.raises(StoreDenied):
        await (await opened(section, url=section["url"] + "-other")).put("a", b"x")


async def test_each_denial_names_the_permission(minio, opened):
    section = minio.store_config()
    await (await opened(section)).put("a", b"x")
    policy = documented_policy(section)
    lister = await opened(section | minio.temporary_keys(policy | {"Statement": policy["Statement"][:1]}))
    reader = await opened(section | minio.temporary_keys(policy | {"Statement": policy["Statement"][1:]}))
    for permission, call in (
        ("PutObject", lister.put("b", b"x")),
        ("PutObject", lister.put("b", bytes(2**22))),
        ("GetObject", lister.get("a")),
        ("DeleteObject", lister.delete(["a"])),
        ("DeleteObject", lister.delete(["a", "b"])),
        ("ListBucket", reader.list("")),
    ):
        with pytest.raises(StoreDenied, match=f"allow s3:{permission}"):
            await call


async def test_an_absent_key_is_missing_even_where_the_server_hides_that(proxied, proxy):
    proxy.fail(403, "AccessDenied", kinds=["get"])
    with pytest.raises(ObjectMissing):
        await proxied.get("a")


async def test_a_bucket_with_object_lock_takes_writes_and_keeps_versions(minio, opened):
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    minio.s3.put_object_lock_configuration(
        Bucket=bucket, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    store = await opened(minio.store_config(), url=f"s3://{bucket}")
    assert await store.create("a", b"x")
    await store.delete(["a"])
    assert await store.list("") == []
    assert len(minio.s3.list_object_versions(Bucket=bucket)["Versions"]) == 1


@pytest.mark.parametrize("manner", ["ignores", (501, "NotImplemented"), (400, "InvalidArgument")])
async def test_create_works_on_servers_without_conditions(proxied, proxy, minio, manner):
    async def act(request):
        if manner != "ignores":
            return error_reply(request, *manner)
        # The condition is signed and cannot be taken out, so write as a server would that overlooks it.
        minio.plant(*request.target[1:].split("/", 1), request.body)
        return reply(200, headers={"ETag": '"1"'})

    proxy.inject(act, when=lambda request: "if-none-match" in request.headers)
    assert await proxied.create("t", b"first")
    assert not await proxied.create("t", b"second")
    assert await proxied.get("t") == b"first"


async def test_create_tries_again_after_a_conflict(proxied, proxy):
    proxy.fail(409, "ConditionalRequestConflict", kinds=["put"], times=2)
    assert await proxied.create("t", b"x")


async def test_keys_are_deleted_singly_where_batches_are_unknown(proxied, proxy):
    proxy.fail(501, "NotImplemented", when=lambda request: request.method == "POST")
    for key in "abc":
        await proxied.put(key, b"x")
    await proxied.delete(["a", "b"])
    assert [listed.key for listed in await proxied.list("")] == ["c"]


async def test_requests_use_only_what_every_server_knows(proxied, proxy):
    await proxied.put("small", b"x")
    await proxied.put("large", bytes(2**20))
    await proxied.delete(["small", "large"])
    assert len(proxy.recent) == 3
    for request in proxy.recent:
        assert "content-md5" in request.headers["authorization"]
        assert not re.search("checksum|trailer|chunked", str(request.headers))
    assert "expect" not in proxy.recent[0].headers


async def test_a_full_store_is_unavailable_until_it_has_room(proxied, proxy):
    proxy.fail(507, "XMinioStorageFull")
    with pytest.raises(StoreUnavailable, match="free some space"):
        await proxied.put("a", b"x")
    proxy.heal()
    await proxied.put("a", b"x")


async def test_a_server_cannot_put_secrets_into_a_message(proxied, proxy):
    proxy.fail(403, "SignatureDoesNotMatch", f"you sent {SECRET_KEY}.")
    with pytest.raises(StoreDenied, match=r"you sent \*\*\*"):
        await proxied.list("")
