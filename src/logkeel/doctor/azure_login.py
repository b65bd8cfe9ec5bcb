"""Which of Azure's many logins is in use, and whether it will last."""

import time

from logkeel.base.checks import Check, failed, passed, warned
from logkeel.base.times import format_age
from logkeel.config.store import StoreSettings
from logkeel.doctor.permissions import sas_command

_NAME = "store.login"
_NOTICE_SECONDS = 30 * 86400


def azure_login_check(settings: StoreSettings) -> Check:
    """Blocking. Only for a store that has been opened: the SDK is an extra."""
    from logkeel.stores.azure.identity import identity_kind
    from logkeel.stores.azure.login import read_login

    login = read_login(settings.options())
    if not login.origin:
        return passed(_NAME, f"{login.endpoint} is reached with a {identity_kind()}")
    secret = f"the {'account key' if login.key else 'SAS token'} in {login.origin}"
    if login.expires:
        left = login.expires.timestamp() - time.time()
        fix = f"Use an identity, or issue a new token:\n{sas_command(settings)}"
        if left <= 0:
            return failed(_NAME, f"{secret} expired {format_age(-left)} ago", fix)
        if left < _NOTICE_SECONDS:
            return warned(_NAME, f"{secret} expires in {format_age(left)}, and the backup stops then", fix)
        secret += f", which expires in {format_age(left)}"
    return passed(_NAME, f"{login.endpoint} is reached with {secret}")
