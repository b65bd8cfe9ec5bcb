"""Importing any part of the tests, as the benchmarks and the soak do, sets up their environment."""

import os
import time

_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "IMDS_", "LOGKEEL_", "MSI_")
# No client may look for credentials outside this machine, or find the developer's own.
for name in [name for name in os.environ if name.startswith(_PREFIXES)]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="logkeel-test",
    AWS_SECRET_ACCESS_KEY="logkeel-test-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AZURE_AUTHORITY_HOST="https://127.0.0.1:1",
    AZURE_POD_IDENTITY_AUTHORITY_HOST="http://127.0.0.1:1",
)
# Commands print local time.
os.environ["TZ"] = "UTC"
time.tzset()
# Tests start the command hundreds of times, and compiling it would be a third of each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
