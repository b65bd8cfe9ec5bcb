"""Bearer tokens for OAUTHBEARER: from an OAuth token endpoint, or signed for Amazon MSK."""

import asyncio
import base64
import json
import os
import re
import time
from urllib.parse import quote_plus

from logkeel.errors import SourceUnavailable
from logkeel.kafka.access import Address, MskLogin, OAuthLogin, Tls, TokenLogin
from logkeel.kafka.errors import ConnectionRejected, printable
from logkeel.kafka.wire.tls import tls_context

_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
# A session ends with its token, so a token is reused only while half of its life is left.
_REUSABLE_SHARE = 0.5
_LARGEST_REPLY = 1 << 20


class Tokens:
    """Remembers one token, so that connecting to many brokers costs one request to its issuer."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._held: tuple[OAuthLogin | MskLogin, TokenLogin, float] | None = None

    async def get(self, login: OAuthLogin | MskLogin, address: Address, section: str) -> TokenLogin:
        async with self._lock:
            now = time.monotonic()
            if self._held and self._held[0] == login and now < self._held[2]:
                return self._held[1]
            if isinstance(login, OAuthLogin):
                token, lifetime = await _request(login, section)
                result = TokenLogin(token=token, extensions=login.extensions)
            else:
                token, lifetime = await asyncio.to_thread(_sign, login, address, section)
                result = TokenLogin(token=token)
            self._held = login, result, now + lifetime * _REUSABLE_SHARE
            return result

    def forget(self) -> None:
        self._held = None


def subject_of(token: str) -> str | None:
    """The `sub` claim of a JWT, which is Kafka's default principal. Unverified: for messages only."""
    try:
        subject = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"]
    except (ValueError, LookupError, TypeError):
        return None
    return printable(str(subject))


async def _request(login: OAuthLogin, section: str) -> tuple[str, float]:
    import aiohttp

    issuer = f"the token endpoint {login.token_url.partition('?')[0]}"
    form = {"grant_type": "client_credentials"} | ({"scope": login.scope} if login.scope else {})
    context = await asyncio.to_thread(tls_context, Tls(authorities_pem=login.authorities_pem))
    # RFC 6749 has the credentials form-encoded, and many issuers never decode them. Java sends them raw.
    spellings = [
        f"{login.client_id}:{login.client_secret}",
        f"{quote_plus(login.client_id)}:{quote_plus(login.client_secret)}",
    ]
    try:
        async with aiohttp.ClientSession() as session:
            for credentials in dict.fromkeys(spellings):
                headers = {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
                async with session.post(
                    login.token_url, data=form, headers=headers, ssl=context, allow_redirects=False
                ) as response:
                    status, body = response.status, b""
                    while len(body) < _LARGEST_REPLY and (chunk := await response.content.readany()):
                        body += chunk
                if status not in (400, 401):
                    break
    except aiohttp.ClientConnectorCertificateError as error:
        raise ConnectionRejected(
            f"the certificate of {issuer} is not trusted ({error.certificate_error}); "
            f"set {section}.sasl.token_ca_file to its authority"
        ) from error
    except aiohttp.ClientError as error:
        raise SourceUnavailable(f"cannot reach {issuer}: {printable(str(error))}") from error
    return _read_grant(status, body, issuer, section)


def _read_grant(status: int, body: bytes, issuer: str, section: str) -> tuple[str, float]:
    try:
        grant = json.loads(body)
    except ValueError:
        grant = None
    if not isinstance(grant, dict):
        grant = {}
    if status == 429 or status >= 500:
        raise SourceUnavailable(f"{issuer} answered HTTP {status}")
    if status in (400, 401, 403):
        reason = printable(str(grant.get("error", "no reason given")), 80)
        raise ConnectionRejected(
            f"{issuer} refused a token (HTTP {status}, {reason}); "
            f"check client_id, client_secret and scope in {section}.sasl"
        )
    token = grant.get("access_token")
    if status != 200 or not isinstance(token, str) or not token:
        raise ConnectionRejected(
            f"{issuer} answered HTTP {status} with no access_token; check {section}.sasl.token_url"
        )
    try:
        return token, float(grant.get("expires_in", 0))
    except (TypeError, ValueError):
        return token, 0


def _sign(login: MskLogin, address: Address, section: str) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer  # noqa: N813
    except ImportError:
        raise ConnectionRejected(
            "AWS_MSK_IAM needs logkeel's extra `msk`; in logkeel's source folder, run: pip install '.[msk]'"
        ) from None
    from botocore.exceptions import BotoCoreError, ClientError

    named = _MSK_HOST.search(address.host)
    region = (
        login.region or (named and named[1]) or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    )
    if not region:
        raise ConnectionRejected(f"cannot tell the AWS region of {address}; set {section}.sasl.aws_region")
    try:
        if login.role_arn:
            token, expiry_ms = signer.generate_auth_token_from_role_arn(region, login.role_arn, "logkeel")
        elif login.profile:
            token, expiry_ms = signer.generate_auth_token_from_profile(region, login.profile)
        else:
            token, expiry_ms = signer.generate_auth_token(region)
    except (AttributeError, ValueError) as error:  # how the signer meets absent or empty credentials
        raise ConnectionRejected(
            "found no AWS credentials for AWS_MSK_IAM; attach a role, or set AWS_PROFILE or AWS_ACCESS_KEY_ID"
        ) from error
    except (BotoCoreError, ClientError) as error:
        raise ConnectionRejected(f"cannot get AWS credentials for AWS_MSK_IAM: {error}") from error
    return token, expiry_ms / 1000 - time.time()
