import datetime
from urllib.parse import parse_qs

import pytest
from aiobotocore.credentials import AioRefreshableCredentials

from logkeel.errors import ConfigError, StoreDenied, StoreUnavailable
from tests.support.fault_proxy import reply
from tests.support.stores.servers import ACCESS_KEY, ALLOW_EVERYTHING, SECRET_KEY


@pytest.fixture
def server(minio):
    return minio


@pytest.fixture
def keyless(minio, proxy):
    return {"url": minio.store_config()["url"], "endpoint": proxy.endpoint}


@pytest.fixture
def bare_environment(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("BOTO_CONFIG", "/dev/null")


def write_keys(folder, keys):
    for name, value in keys.items():
        (folder / name).write_text(f"\ufeff{value}\r\n")
    return {f"{name}_file": folder / name for name in keys}


def signed_by(keys):
    return lambda request: keys["access_key_id"] in request.headers.get("authorization", "")


async def test_the_environment_gives_the_keys_by_default(keyless, opened):
    assert await (await opened(keyless)).list("") == []


async def test_a_wrong_secret_is_named_but_not_shown(minio, opened):
    store = await opened(minio.store_config(), secret_access_key="hunter2-hunter2")
    with pytest.raises(StoreDenied, match="check the access key") as caught:
        await store.put("a", b"x")
    assert "hunter2" not in str(caught.value)


async def test_expired_keys_are_named_and_replaced_files_are_read(minio, keyless, proxy, opened, tmp_path):
    old = minio.temporary_keys(ALLOW_EVERYTHING)
    store = await opened(keyless, **write_keys(tmp_path, old))
    await store.put("a", b"x")
    proxy.fail(400, "ExpiredToken", when=signed_by(old))
    with pytest.raises(StoreDenied, match="expired, so renew"):
        await store.get("a")
    write_keys(tmp_path, minio.temporary_keys(ALLOW_EVERYTHING))
    assert await store.get("a") == b"x"


async def test_a_rotation_in_good_time_fails_no_call(minio, keyless, proxy, opened, tmp_path, monkeypatch):
    old, new, newest = (minio.temporary_keys(ALLOW_EVERYTHING) for _ in range(3))
    store = await opened(keyless, **write_keys(tmp_path, old))
    write_keys(tmp_path, new)
    proxy.fail(403, "InvalidAccessKeyId", when=signed_by(old))
    await store.put("a", b"x")
    monkeypatch.setattr("logkeel.stores.s3.credentials._REREAD_SECONDS", -1)
    (tmp_path / "secret_access_key").write_text("")
    await store.put("b", b"x")
    assert signed_by(new)(proxy.recent[-1])
    write_keys(tmp_path, newest)
    await store.put("c", b"x")
    assert signed_by(newest)(proxy.recent[-1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (b"\n", "empty"), (b"a\nb", "several lines"), (b"\xff", "UTF-8")],
)
async def test_a_bad_key_file_is_refused_at_once(keyless, opened, tmp_path, content, cause):
    if content:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(ConfigError, match=cause) as caught:
        await opened(keyless, access_key_id="id", secret_access_key_file=tmp_path / "key")
    assert "store.secret_access_key_file" in str(caught.value)


async def test_a_credentials_file_may_come_late_and_change(
    keyless, opened, bare_environment, tmp_path, monkeypatch
):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    store = await opened(keyless)
    with pytest.raises(StoreDenied, match="no AWS credentials were found"):
        await store.list("")
    file.write_text(f"[default]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key=wrong\n")
    with pytest.raises(StoreDenied, match="SignatureDoesNotMatch"):
        await store.list("")
    file.write_text(file.read_text().replace("wrong", SECRET_KEY))
    assert await store.list("") == []


async def test_an_unknown_profile_is_a_mistake_in_the_configuration(keyless, opened, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "prdo")
    with pytest.raises(ConfigError, match="prdo"):
        await opened(keyless)


async def test_a_web_identity_outlives_an_outage_and_its_own_expiry(
    minio, keyless, proxy, fault_proxy, opened, bare_environment, tmp_path, monkeypatch
):
    sts = fault_proxy(minio.endpoint)
    token = tmp_path / "token"
    token.write_text("first")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/logkeel")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts.endpoint)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    issued = {name: minio.temporary_keys(ALLOW_EVERYTHING) for name in ("first", "second")}

    async def assume_role(request):
        keys = issued[parse_qs(request.body.decode())["WebIdentityToken"][0]]
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        body = f"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
            <AccessKeyId>{keys["access_key_id"]}</AccessKeyId>
            <SecretAccessKey>{keys["secret_access_key"]}</SecretAccessKey>
            <SessionToken>{keys["session_token"]}</SessionToken>
            <Expiration>{expiry.isoformat()}</Expiration>
            </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
        return reply(200, body.encode())

    sts.refuse()
    store = await opened(keyless, attempts=1)
    with pytest.raises(StoreUnavailable, match="issues AWS credentials"):
        await store.put("a", b"x")
    sts.heal()
    sts.inject(assume_role)
    await store.put("a", b"x")
    token.write_text("second")
    proxy.fail(400, "ExpiredToken", when=signed_by(issued["first"]))
    assert await store.get("a") == b"x"
    assert sts.counts.total() == 2

    async def renewal_that_hangs(_):
        raise TimeoutError

    monkeypatch.setattr(AioRefreshableCredentials, "get_frozen_credentials", renewal_that_hangs)
    assert await store.get("a") == b"x"
