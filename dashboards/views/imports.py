"""The Imported usage page: upload providers' usage files, list the imports, and void or move one."""

from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st

from cacheledger.core.errors import BadInput
from cacheledger.core.times import parse_instant
from dashboards.components import markup, url
from dashboards.components.layout import Row, draw_links, pluralize, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_notes
from dashboards.components.tables import draw_table
from dashboards.finance_forms.actions import (
    FinanceForm,
    FinancePreview,
    ask_files,
    draw_last_outcome,
    draw_preview_and_confirm,
    may_act,
)
from dashboards.views import View
from ingest.importers.uploads import saved_uploads, without_upload_folders
from ingest.importers.usage.importer import import_usage
from ingest.importers.usage.summary import describe_import
from ledger.access import Principal
from ledger.analytics.imports import Owner
from ledger.services.imports import ImportPart, plan_move, record_move, void_import
from ledger.services.transaction import validate_reason

Previewer = Callable[[Principal], FinancePreview]

_FORM = FinanceForm("imports")
_ACTIONS = {"import": "Import usage", "void": "Void an import", "move": "Move an import"}
_CONFIRMATIONS = {"import": "Import", "void": "Void it", "move": "Move it"}
_FORMATS = {
    "openai": "OpenAI",
    "anthropic": "Anthropic",
    "bedrock": "Amazon Bedrock",
    "gemini": "Google Gemini",
    "deepseek": "DeepSeek",
    "litellm": "LiteLLM spend logs",
    "otel": "OpenTelemetry spans",
    "openai-chat": "OpenAI (Chat Completions only)",
    "openai-responses": "OpenAI (Responses only)",
}
_CLOSED_MONTHS = "A closed month stays as it is, and the next statement has the correction."
_NO_KEYS = (
    "These pages run without the ledger's keys, so they cannot import usage. Ask an engineer to add them."
)


def draw(context: PageContext) -> None:
    report = context.report("imports")
    imports = report.table("imports")
    with st.container(border=True, key="imports-panel"):
        if may_act(context, "Importing usage"):
            action = _FORM.choose_action(_ACTIONS)
            if action == "import" and not context.reader.ledger.can_use_key("batch"):
                markup.notice("info", _NO_KEYS)
            else:
                _draw_form(context, action, imports.rows)
        draw_last_outcome("imports")
    links = {"Say who pays for each account": url.link("accounts"), "Check a bill": url.link("reconcile")}
    draw_links(context, links)
    if context.reader.boots:
        draw_coverage(report.coverage)
    keys = [key for key in visible_columns(imports, "source", "project") if key != "import_id"]
    draw_table(context, imports, keys=[*keys, "import_id"])
    if not report.table("changes").detail:
        draw_table(context, report.table("changes"))
    draw_notes(report)


def _draw_form(context: PageContext, action: str, rows: Sequence[Row]) -> None:
    with st.container(key="imports-fields"):
        preview = _ask_import(context) if action == "import" else _ask_fix(context, action, rows)
    draw_preview_and_confirm(context, _FORM, preview, _CONFIRMATIONS[action])


def _ask_import(context: PageContext) -> Previewer:
    files, ledger = ask_files("Usage files", _FORM.key("files")), context.reader.ledger
    with st.container(horizontal=True):
        format = _FORM.choose_id("Format", _FORMATS, "Who wrote the files", other=False)
        provider = st.text_input(
            "Provider, if another",
            key=_FORM.key("provider"),
            placeholder="e.g. azure",
            help="Who served the requests, if not the maker of the format. Its prices apply.",
        )
        day = st.text_input(
            "Date, for records with none",
            key=_FORM.key("date"),
            placeholder="e.g. 2026-07-01",
            help=f"A day or a time, in {context.zone.key}. Empty means now.",
        ).strip()

    def preview(principal: Principal) -> FinancePreview:
        if format is None:
            raise BadInput("choose the format of the files")
        undated_at = parse_instant(day, context.zone) if day else ledger.clock.now_ms()

        def run(principal: Principal, dry_run: bool) -> tuple[int, bool, list[str]]:
            with saved_uploads(files) as paths:
                result = import_usage(
                    ledger, principal, paths, format, provider.strip() or None, undated_at, dry_run=dry_run
                )
            described = describe_import(result, bool(day), partial(_owner_name, context))
            lines = [without_upload_folders(line) for line in described]
            return result.added, bool(result.imports), lines

        def record(principal: Principal) -> list[str]:
            added, _, lines = run(principal, dry_run=False)
            return [f"Imported {pluralize(added, 'record')}, by {principal.author}.", *lines]

        added, has_work, lines = run(principal, dry_run=True)
        if not has_work:
            return FinancePreview("Nothing would be added.", lines, None)
        return FinancePreview(f"Import {pluralize(added, 'record')}? Nothing is recorded yet.", lines, record)

    return preview


def _ask_fix(context: PageContext, action: str, rows: Sequence[Row]) -> Previewer:
    """Draws the fields for voiding or moving an import. `rows` has one for each import and owner."""
    labels = {row["import_id"]: _import_label(context, row) for row in rows if row["status"] != "void"}
    chosen = _FORM.choose_id("Which import", labels, "Choose or search", other=False)
    own = [row for row in rows if row["import_id"] == chosen]
    plan = _ask_move(context, own) if action == "move" else partial(_preview_void, context, own)
    reason = st.text_input("Reason", key=_FORM.key("reason"))

    def preview(principal: Principal) -> FinancePreview:
        if not own:
            raise BadInput(f"choose the import to {action}")
        return plan(principal, validate_reason(reason))

    return preview


def _preview_void(context: PageContext, own: Sequence[Row], _: Principal, reason: str) -> FinancePreview:
    ledger = context.reader.ledger

    def record(principal: Principal) -> list[str]:
        void_import(ledger, principal, own[0]["import_id"], reason)
        return [
            f"The import is void, by {principal.author}. Its files can be imported again.",
            _CLOSED_MONTHS,
        ]

    details = [*(_part_line(context, row) for row in own), _CLOSED_MONTHS]
    question = f"Take {_import_label(context, own[0])} out of all usage and cost? This cannot be undone."
    return FinancePreview(question, details, record)


def _ask_move(context: PageContext, own: Sequence[Row]) -> Callable[[Principal, str], FinancePreview]:
    parts = {"All of it": ImportPart()}
    for row in own:
        part = ImportPart(row["entity"], row["project"], unowned=row["entity"] is None)
        parts[f"Only what is under {_owner_name(context, (row['entity'], row['project']))}"] = part
    with st.container(horizontal=True):
        part = parts[st.selectbox("Which part", parts, key=_FORM.key("part"))]
        entity = _FORM.choose_id("Entity that should pay", context.entity_options(), "Choose")
        project = st.text_input("Its project, if any", key=_FORM.key("project")).strip() or None
    ledger = context.reader.ledger

    def preview(principal: Principal, reason: str) -> FinancePreview:
        if not entity:
            raise BadInput("choose the entity that should pay")
        plan = plan_move(ledger, principal, own[0]["import_id"], reason, (entity, project), part)
        payer = _owner_name(context, (plan.action.entity, plan.action.project))

        def record(principal: Principal) -> list[str]:
            record_move(ledger, principal, plan)
            return [f"Moved to {payer}, by {principal.author}.", _CLOSED_MONTHS]

        lines = [_part_line(context, row) for row in own if (row["entity"], row["project"]) in plan.losers]
        return FinancePreview(f"Charge this usage to {payer} instead?", [*lines, _CLOSED_MONTHS], record)

    return preview


def _import_label(context: PageContext, row: Row) -> str:
    when = f", imported {context.time(row['imported_ms'])}" if row["imported_ms"] else ""
    return f"{row['source'] or 'usage'} ({row['provider']}{when}, id {row['import_id']})"


def _owner_name(context: PageContext, owner: Owner) -> str:
    row = dict(zip(("entity", "project"), owner, strict=True))
    return " / ".join(context.words(key, "text", row) for key in row if row[key]) or "no owner"


def _part_line(context: PageContext, row: Row) -> str:
    owner = _owner_name(context, (row["entity"], row["project"]))
    return markup.sentence(f"now under {owner}: {row['counted_tokens']:,} tokens")


VIEW = View("imports", "Imported usage", "Finance", draw, reports=("imports",), needs_events=False)
