"""Importing any part of the tests, as the benchmarks and the soak do, sets up their environment."""

import os
import time

# No client may look for credentials outside this machine, or find the developer's own.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "LOGKEEL_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="logkeel-test",
    AWS_SECRET_ACCESS_KEY="logkeel-test-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
# Commands print local time.
os.environ["TZ"] = "UTC"
time.tzset()
# Tests start the command hundreds of times, and compiling it would be a third of each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
