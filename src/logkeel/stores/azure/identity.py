"""Tokens from Microsoft Entra, for a service principal, a pod's workload identity or a managed identity.

The environment selects one of them. The SDK's default chain would go on to the next when that one fails, and
so act as somebody else.
"""

import asyncio
import os
import time
from typing import Any, Literal

import aiohttp
from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError
from azure.core.pipeline.transport import AioHttpTransport
from azure.identity.aio import EnvironmentCredential, ManagedIdentityCredential, WorkloadIdentityCredential

from logkeel.base.tls import client_context
from logkeel.errors import ConfigError, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.bucket.tokens import Tokens
from logkeel.stores.names import printable

Kind = Literal["service principal", "workload identity", "managed identity"]

_SCOPE = "https://storage.azure.com/.default"
_SELECTED_BY: dict[str, Kind] = {
    "AZURE_CLIENT_SECRET": "service principal",
    "AZURE_CLIENT_CERTIFICATE_PATH": "service principal",
    "AZURE_FEDERATED_TOKEN_FILE": "workload identity",
}
_FIXES: dict[Kind, str] = {
    "service principal": "check AZURE_TENANT_ID, AZURE_CLIENT_ID, and that its secret has not expired",
    "workload identity": "check AZURE_CLIENT_ID, and that a federated credential names this service account",
    "managed identity": "assign one to this machine and name it in AZURE_CLIENT_ID, or set "
    "AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_SAS_TOKEN",
}


def identity_kind() -> Kind:
    for variable, kind in _SELECTED_BY.items():
        if os.environ.get(variable):
            if lacking := [
                name for name in ("AZURE_TENANT_ID", "AZURE_CLIENT_ID") if not os.environ.get(name)
            ]:
                raise ConfigError(f"{variable} selects a {kind}, which also needs {' and '.join(lacking)}")
            return kind
    return "managed identity"


class Identity:
    """What the SDK takes as a credential."""

    def __init__(self, timeout: float) -> None:
        self._kind = identity_kind()
        self._timeout = timeout
        self.tokens = Tokens(self._issue)

    async def get_token(self, *_: str, **__: object) -> AccessToken:
        """A token that has always expired makes the SDK ask each time, and leaves renewal to `Tokens`."""
        return AccessToken(await self.tokens.get(), 0)

    async def _issue(self) -> tuple[str, float]:
        try:
            # Ends before the request's own deadline, so that the message blames the right server.
            async with asyncio.timeout(0.8 * self._timeout):
                connector = aiohttp.TCPConnector(ssl=await asyncio.to_thread(client_context))
                # A managed identity's service is on the machine, where no proxy reaches it.
                proxied = self._kind != "managed identity"
                async with aiohttp.ClientSession(connector=connector, trust_env=proxied) as session:
                    transport = AioHttpTransport(session=session, session_owner=False)
                    token = await self._credential(transport=transport, retry_total=0).get_token(_SCOPE)
        except TimeoutError:
            raise self._silence() from None
        except AzureError as error:
            raise self._explain(error) from None
        except (OSError, KeyError, TypeError, ValueError) as error:
            reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else None
            raise StoreDenied(
                f"the {self._kind} cannot be used ({printable(reason or type(error).__name__)}); "
                "check the AZURE_ variables, and the files that they name"
            ) from None
        return token.token, token.expires_on - time.time()

    def _credential(
        self, **options: Any
    ) -> EnvironmentCredential | WorkloadIdentityCredential | ManagedIdentityCredential:
        """A new one each time, since it would keep a rejected token and a file that has been replaced."""
        if self._kind == "service principal":
            return EnvironmentCredential(**options)
        if self._kind == "workload identity":
            return WorkloadIdentityCredential(**options)
        return ManagedIdentityCredential(client_id=os.environ.get("AZURE_CLIENT_ID") or None, **options)

    def _explain(self, error: AzureError) -> StoreError:
        status = getattr(error, "status_code", None) or getattr(error.__cause__, "status_code", None) or 0
        lost = ServiceRequestError | ServiceResponseError
        if isinstance(error, lost) or isinstance(error.__cause__, lost):
            return self._silence()
        # The machine's service answers 404 and 410 while it is being updated.
        passing = status >= 500 or status in (404, 408, 410, 429)
        return (StoreUnavailable if passing else StoreDenied)(
            f"Azure issued no token for the {self._kind} ({printable(error.message)}); {_FIXES[self._kind]}"
        )

    def _silence(self) -> StoreUnavailable:
        if self._kind == "managed identity":
            return StoreUnavailable(
                "no Azure credentials were found, and the managed identity's service did not answer; "
                + _FIXES[self._kind]
            )
        return StoreUnavailable(
            "Microsoft Entra did not answer; check the route to it, and that its certificate is trusted"
        )
