"""The `store:` section."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from logkeel.config.values import PositiveDuration, Section
from logkeel.errors import ConfigError
from logkeel.formats.kafka.kraft_files import META_PROPERTIES
from logkeel.stores.options import DEFAULT_ATTEMPTS, DEFAULT_TIMEOUT, StoreOptions, locate


class StoreSettings(Section):
    url: str = Field(
        description="s3://bucket/prefix, gs://bucket/prefix, az://container/prefix or a directory."
    )
    endpoint: str | None = Field(
        default=None,
        description="Address of an S3-compatible server or a private endpoint: https://host:9000.",
    )
    allow_delete: bool = Field(
        default=True, description="False for a bucket that forbids deletes: merged objects then simply stay."
    )
    ca_file: Path | None = Field(
        default=None, description="PEM file of the authorities to trust for the endpoint's certificate."
    )
    timeout: PositiveDuration = Field(
        default=DEFAULT_TIMEOUT, description="Time for one request. A transfer gets 4 s more for each MiB."
    )
    attempts: int = Field(
        default=DEFAULT_ATTEMPTS, ge=1, description="How often a request is tried before it counts as failed."
    )
    region: str | None = Field(
        default=None, description="S3: the bucket's region. By default AWS_REGION or the AWS profile says."
    )
    path_style: bool | None = Field(
        default=None,
        description="S3: put the bucket in the path and not the host name. The default with an endpoint.",
    )
    sse: Literal["AES256", "aws:kms"] | None = Field(
        default=None, description="S3: ask for server-side encryption. By default the bucket decides."
    )
    sse_kms_key_id: str | None = Field(
        default=None, description="S3: id, alias or ARN of the KMS key. Implies sse: aws:kms."
    )
    access_key_id: SecretStr | None = Field(
        default=None, description="S3: an access key, in place of AWS's usual credentials."
    )
    access_key_id_file: Path | None = Field(
        default=None, description="S3: a file that holds access_key_id. It may change while logkeel runs."
    )
    secret_access_key: SecretStr | None = Field(default=None, description="S3: the secret of the access key.")
    secret_access_key_file: Path | None = Field(
        default=None, description="S3: a file that holds secret_access_key. It may change while logkeel runs."
    )
    session_token: SecretStr | None = Field(default=None, description="S3: the token of a temporary key.")
    session_token_file: Path | None = Field(
        default=None, description="S3: a file that holds session_token. It may change while logkeel runs."
    )
    credentials_file: Path | None = Field(
        default=None,
        description="GCS: a JSON key, in place of the usual credentials. It may change while logkeel runs.",
    )
    account: str | None = Field(
        default=None, description="Azure: the storage account. By default AZURE_STORAGE_ACCOUNT says."
    )
    connection_string: SecretStr | None = Field(
        default=None, description="Azure: a connection string, with an account key or a SAS token."
    )
    connection_string_file: Path | None = Field(
        default=None,
        description="Azure: a file that holds connection_string. It may change while logkeel runs.",
    )
    sas_token: SecretStr | None = Field(default=None, description="Azure: a SAS token for the container.")
    sas_token_file: Path | None = Field(
        default=None, description="Azure: a file that holds sas_token. It may change while logkeel runs."
    )

    @field_validator(
        "endpoint",
        "ca_file",
        "region",
        "path_style",
        "sse",
        "sse_kms_key_id",
        "access_key_id",
        "access_key_id_file",
        "secret_access_key",
        "secret_access_key_file",
        "session_token",
        "session_token_file",
        "credentials_file",
        "account",
        "connection_string",
        "connection_string_file",
        "sas_token",
        "sas_token_file",
        mode="before",
    )
    @classmethod
    def _blank_is_unset(cls, value: object) -> object:
        """Templates render an unset value as "", and secrets often end in a newline."""
        return (value.strip() or None) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _locatable(self) -> Self:
        try:
            locate(self.options())
        except ConfigError as error:
            raise ValueError(str(error)) from None
        return self

    def require_outside_kafka(self) -> None:
        """Before anything is written."""
        place = locate(self.options())
        real = Path(os.path.realpath(place)) if isinstance(place, Path) else None
        for folder in (real, *real.parents) if real else ():
            if os.path.lexists(folder / META_PROPERTIES):
                raise ConfigError(
                    f"the store {place} lies in Kafka's log directory {folder}, and a broker does not start "
                    "with a foreign folder there; set store.url to a place on another disk"
                )

    def options(self) -> StoreOptions:
        return StoreOptions(
            url=self.url,
            endpoint=self.endpoint,
            ca_file=self.ca_file,
            timeout=self.timeout,
            attempts=self.attempts,
            region=self.region,
            path_style=self.path_style,
            sse=self.sse,
            sse_kms_key_id=self.sse_kms_key_id,
            access_key_id=_reveal(self.access_key_id),
            access_key_id_file=self.access_key_id_file,
            secret_access_key=_reveal(self.secret_access_key),
            secret_access_key_file=self.secret_access_key_file,
            session_token=_reveal(self.session_token),
            session_token_file=self.session_token_file,
            credentials_file=self.credentials_file,
            account=self.account,
            connection_string=_reveal(self.connection_string),
            connection_string_file=self.connection_string_file,
            sas_token=_reveal(self.sas_token),
            sas_token_file=self.sas_token_file,
        )


def _reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()
