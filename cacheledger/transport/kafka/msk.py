"""Checks what Amazon MSK's IAM login needs. kafka-python signs it, but reports any lack as a timeout."""

from typing import Any

from cacheledger.core.errors import BadInput, Unavailable


def require_aws_settings() -> Any:
    """Returns a botocore session. It contacts nothing."""
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        raise BadInput("mechanism=AWS_MSK_IAM needs the package botocore: pip install botocore") from None
    try:
        session = Session()
        region = session.get_config_variable("region")
    except BotoCoreError as error:
        raise BadInput(f"the AWS configuration cannot be used: {type(error).__name__}") from None
    if not region:
        raise BadInput("mechanism=AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
    return session


def require_aws_credentials() -> None:
    """Raises Unavailable, since a role's credentials come from a service that may be down for a moment."""
    session = require_aws_settings()
    try:
        credentials = session.get_credentials()
        found = credentials and credentials.get_frozen_credentials()
    except Exception as error:  # Each source fails in its own way, and may quote a secret.
        raise Unavailable(f"the AWS credentials cannot be loaded: {type(error).__name__}") from None
    if not found:
        raise Unavailable("no AWS credentials were found in the environment, a profile or a role")
