"""`cacheledger import usage`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
    print_json,
)

app = typer.Typer(no_args_is_help=True, help="Import data that other systems recorded.")


class UsageFormatChoice(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    OPENAI_CHAT = "openai-chat"
    OPENAI_RESPONSES = "openai-responses"
    BEDROCK = "bedrock"
    GEMINI = "gemini"
    DEEPSEEK = "deepseek"
    LITELLM = "litellm"
    OTEL = "otel"


@app.command()
def usage(
    file: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Files or folders, plain or gzip: responses, logs, spans, or a provider's usage export. "
            "You may add these keys to a body, in any letter case: entity and project (who pays, by id or "
            "by name in the policy), timestamp (ISO 8601, or seconds or milliseconds since 1970), model, id, "
            "region, service_tier, api_key_id, project_id, workspace_id and organization_id.",
        ),
    ],
    format: Annotated[
        UsageFormatChoice,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="Who wrote the files. anthropic and openai take responses and usage exports. bedrock takes "
            "invocation logs, batch output and Converse responses. litellm takes spend logs, and otel GenAI "
            "spans in OTLP JSON.",
        ),
    ],
    date: Annotated[
        str | None,
        typer.Option(
            help="The date or time for records that have none, and for their prices; now by default."
        ),
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(
            help="Who served the requests, such as azure. Its prices and its entry in the policy apply. "
            "By default it is the format's maker. For litellm and otel, it applies only to records that name "
            "no provider."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Say what the import would add, cost and charge, and record nothing."),
    ] = False,
    home: HomeOption = None,
    author: AuthorOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import a hosted provider's usage, priced offline. No prompt or response text is stored.

    Nothing is added unless every line can be read. Importing the same file again adds nothing: a record
    is recognised by its id or, if it has none, by its file's records and its line. `accounts load` gives
    owners to records that name none.
    """
    import msgspec

    from cacheledger.core.times import parse_instant
    from cacheledger_app.cli.output import print_lines
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.usage.importer import import_usage
    from ingest.importers.usage.summary import describe_import
    from ledger.access import administrator

    undated_at, principal = (
        None if date is None else parse_instant(date),
        administrator(author_or_login(author)),
    )
    with open_ledger(home) as ledger, progress_bar("Importing", None):
        result = import_usage(ledger, principal, file, format.value, provider, undated_at, dry_run=dry_run)
    if as_json:
        print_json(msgspec.to_builtins(result))
    else:
        if dry_run:
            print_lines("This is a dry run, so nothing was recorded.")
        for line in describe_import(result, date is not None):
            print_lines(line)
