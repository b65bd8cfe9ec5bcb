"""The least permissions that a daemon needs on its store, in the words of the store's own tools."""

import json
import os
import shlex
from pathlib import Path

from logkeel.config.store import StoreSettings
from logkeel.stores.options import Bucket, parse_url


def least_permissions(store: StoreSettings) -> str:
    place = parse_url(store.url)
    if isinstance(place, Path):
        return (
            "Mount it writable, and give it to the user that runs logkeel:\n"
            f"chown -R {os.geteuid()} {shlex.quote(str(place))}"
        )
    if place.scheme == "s3":
        return "Check the credentials, and attach this policy to them:\n" + json.dumps(
            s3_policy(place, store), indent=2
        )
    if place.scheme == "az":
        scope = (
            "/subscriptions/SUBSCRIPTION/resourceGroups/GROUP/providers/Microsoft.Storage/storageAccounts/"
            f"{store.account or 'ACCOUNT'}/blobServices/default/containers/{place.name}"
        )
        return (
            "Check the credentials and the account's firewall. Give an identity its role, or issue a token:\n"
            "az role assignment create --assignee CLIENT_ID --role 'Storage Blob Data Contributor' "
            f"--scope {scope}\n{sas_command(store)}"
        )
    roles = ["objectUser"] if store.allow_delete else ["objectCreator", "objectViewer"]
    commands = [
        f"gcloud storage buckets add-iam-policy-binding gs://{place.name} "
        f"--member=serviceAccount:ACCOUNT --role=roles/storage.{role}"
        for role in roles
    ]
    return "\n".join(["Check the credentials, and grant:", *commands])


def sas_command(store: StoreSettings) -> str:
    """Without `w`, the token can replace no blob."""
    place = parse_url(store.url)
    return (
        f"az storage container generate-sas --account-name {store.account or 'ACCOUNT'} "
        f"--name {place.name} --permissions {'rcdl' if store.allow_delete else 'rcl'} "
        "--expiry YYYY-MM-DD --https-only --output tsv"
    )


def s3_policy(bucket: Bucket, store: StoreSettings) -> dict[str, object]:
    arn = f"arn:aws:s3:::{bucket.name}"
    keys = "".join(f"${{{c}}}" if c in "*?$" else c for c in bucket.prefix) + "*"
    listing: dict[str, object] = {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": arn}
    if bucket.prefix:
        listing["Condition"] = {"StringLike": {"s3:prefix": keys}}
    actions = ["s3:GetObject", "s3:PutObject", *(["s3:DeleteObject"] if store.allow_delete else [])]
    statements = [listing, {"Effect": "Allow", "Action": actions, "Resource": f"{arn}/{keys}"}]
    if key := store.sse_kms_key_id:
        statements.append(
            {
                "Effect": "Allow",
                "Action": ["kms:GenerateDataKey", "kms:Decrypt"],
                "Resource": key if key.startswith("arn:") and ":key/" in key else "ARN-OF-THE-KEY",
            }
        )
    return {"Version": "2012-10-17", "Statement": statements}
