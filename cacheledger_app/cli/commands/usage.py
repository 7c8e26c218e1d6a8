"""`cacheledger import usage`."""

import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import HomeOption, JsonOption, open_ledger, print_json

if TYPE_CHECKING:
    from ingest.importers.usage.importer import UsageImportResult

app = typer.Typer(no_args_is_help=True, help="Bring in what other systems recorded.")


class UsageFormatChoice(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI_CHAT = "openai-chat"
    OPENAI_RESPONSES = "openai-responses"
    BEDROCK = "bedrock"
    GEMINI = "gemini"
    DEEPSEEK = "deepseek"


@app.command()
def usage(
    file: Annotated[Path, typer.Argument(help="JSON Lines of response bodies or stream events.")],
    format: Annotated[
        UsageFormatChoice, typer.Option("--format", case_sensitive=False, help="The bodies' API.")
    ],
    date: Annotated[
        str | None, typer.Option(help="Dates the records that have no time of their own; now by default.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(help="Who served them, such as azure; by default, the format's maker.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import a hosted provider's usage, priced offline. No content of a body is kept."""
    import msgspec

    from cacheledger.clock import now_ms
    from cacheledger.core.times import Period, parse_instant
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.usage.importer import import_usage

    undated_at = now_ms() if date is None else parse_instant(date)
    if undated_at not in Period():
        raise BadInput(f"--date: {date!r} is not a date of the years 1970 to 9998")
    if provider is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", provider := provider.lower()):
        raise BadInput(f"--provider: {provider!r} is not a name of letters, digits and hyphens")
    with open_ledger(home) as ledger, progress_bar("Importing", None):
        done = import_usage(ledger, file, format.value, provider, undated_at)
    if as_json:
        print_json(msgspec.to_builtins(done))
    else:
        typer.echo("\n".join(_describe_import(done, date is not None)))


def _describe_import(done: "UsageImportResult", date_given: bool) -> Iterator[str]:
    yield f"Records added from {done.provider}: {done.added:,}. List prices are from {done.price_list}."
    if done.repeats:
        yield f"Already in the ledger, and not counted again: {done.repeats:,}."
    for flagged, words in (
        (done.id_reused, "Counted and flagged, as their id was reused for other content"),
        (done.likely_overlap, "Counted and flagged as a likely overlap with another file"),
        (done.without_usage, "Passed over, as they failed or reported no usage"),
    ):
        if flagged.records:
            lines = ", ".join(map(str, flagged.lines)) + (", ..." * (flagged.records > len(flagged.lines)))
            yield f"{words}: {flagged.records:,} (line {lines})."
    if done.undated and not date_given:
        yield f"Dated and priced as of now, as they have no time and no --date was given: {done.undated:,}."
    if done.without_owner:
        yield f"With no entity, and so traffic with no owner: {done.without_owner:,}."
    if unknown := done.not_in_policy:
        names = ", ".join(map(repr, unknown[:10])) + ", ..." * (len(unknown) > 10)
        yield f"Charged as written, although the policy does not name them: {names}."
    if unpriced := done.without_list_price:
        models = ", ".join(ascii(model) for model, _ in unpriced.most_common(10))
        more = ", ..." * (len(unpriced) > 10)
        yield f"With no list price, so unpriced without rates: {unpriced.total():,} ({models}{more})."
