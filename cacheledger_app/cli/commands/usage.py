"""`cacheledger import usage`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger_app.cli.options import HomeOption, JsonOption, open_ledger, print_json

if TYPE_CHECKING:
    from ingest.importers.usage.importer import UsageImportResult

app = typer.Typer(no_args_is_help=True, help="Import data that other systems recorded.")


class UsageFormatChoice(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI_CHAT = "openai-chat"
    OPENAI_RESPONSES = "openai-responses"
    BEDROCK = "bedrock"
    GEMINI = "gemini"
    DEEPSEEK = "deepseek"


@app.command()
def usage(
    file: Annotated[
        Path,
        typer.Argument(
            help="A UTF-8 JSON Lines file, with one response body, stream event or batch result per line. "
            "You may add these keys to a line, in any letter case: entity and project (who pays, by id or by "
            "name in the policy), timestamp (ISO 8601, or seconds or milliseconds since 1970), model, id, "
            "region and service_tier."
        ),
    ],
    format: Annotated[
        UsageFormatChoice,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="The API that returned the responses. bedrock means the Converse API, whose bodies name no "
            "model, so add one to each line.",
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
            "By default: anthropic, bedrock or deepseek for those formats, openai for openai-chat and "
            "openai-responses, and google for gemini."
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import a hosted provider's usage, priced offline. No prompt or response text is stored.

    Nothing is added unless every line can be read. Importing the same file again adds nothing: a record
    is recognised by its id or, if it has none, by the file's digest and its line.
    """
    import msgspec

    from cacheledger.core.times import parse_instant
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.usage.importer import import_usage
    from ledger.access import SYSTEM

    undated_at = None if date is None else parse_instant(date)
    with open_ledger(home) as ledger, progress_bar("Importing", None):
        result = import_usage(ledger, SYSTEM, file, format.value, provider, undated_at)
    if as_json:
        print_json(msgspec.to_builtins(result))
    else:
        typer.echo("\n".join(_describe_import(result, date is not None)))


def _describe_import(result: "UsageImportResult", date_given: bool) -> Iterator[str]:
    yield f"Records added from {result.provider}: {result.added:,}. List prices are from {result.price_list}."
    if result.repeats:
        yield f"Already in the ledger, and not counted again: {result.repeats:,}."
    for flagged, label in (
        (result.id_reused, "Counted and flagged, because their id was reused for other content"),
        (result.likely_overlap, "Counted and flagged as a likely overlap with another file"),
        (result.without_usage, "Skipped, because they failed or reported no usage"),
    ):
        if flagged.records:
            lines = _join_first([str(line) for line in flagged.lines], flagged.records)
            yield f"{label}: {flagged.records:,} (line {lines})."
    if result.undated and not date_given:
        yield f"Dated and priced as of now, because they have no time and no --date: {result.undated:,}."
    if result.without_owner:
        yield f"Counted as traffic with no owner, because they name no entity: {result.without_owner:,}."
    if result.not_in_policy:
        names = _join_first([repr(name) for name in result.not_in_policy[:10]], len(result.not_in_policy))
        yield f"Charged as written, although the policy does not name them: {names}."
    unpriced = result.without_list_price
    if unpriced:
        models = _join_first([ascii(model) for model, _ in unpriced.most_common(10)], len(unpriced))
        yield f"No list price, so unpriced until you load rates: {unpriced.total():,} ({models})."


def _join_first(items: list[str], total: int) -> str:
    """Joins the first items of a list, and ends with an ellipsis if the list has more."""
    return ", ".join([*items, "..."] if total > len(items) else items)
