"""Shows the rows of rates, cost centres, accounts or budgets, and changes them by upload or by form."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup
from dashboards.components.layout import pluralize, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_notes
from dashboards.components.tables import draw_table
from dashboards.finance_forms.actions import (
    FinanceForm,
    FinancePreview,
    draw_last_outcome,
    draw_preview_and_confirm,
    may_act,
)
from ingest.importers.sheets.fields import SheetField
from ingest.importers.sheets.kinds import SheetKind
from ingest.importers.sheets.reader import MAX_BYTES, MAX_ROWS
from ingest.importers.sheets.writer import write_sheet
from ingest.importers.uploads import saved_uploads
from ledger.access import Principal
from ledger.services.sheet_plans import RowChange, SheetPlan, record_plan

_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_MAX_CHANGES_SHOWN = 100


def draw_sheet_editor(
    context: PageContext, kind: SheetKind, listing: str, history: str | None = None
) -> None:
    """`listing` and `history` name reports in the catalogue."""
    reports = [context.report(name) for name in (listing, history) if name]
    rows, table = kind.in_force(context.reader), reports[0].tables[0]
    with st.container(key=f"{kind.name}-listing"):
        keys = visible_columns(table, "tier", "agent", "until")
        draw_table(context, table, title=f"{table.title} in force", keys=keys)
        for note in reports[0].notes:
            markup.remark(note)
    with st.container(border=True, key=f"{kind.name}-editor"):
        markup.heading(f"Change the {table.title.lower()}")
        _draw_workbooks(context, kind, rows)
        if may_act(context, "Changing them"):
            _draw_form(context, kind, rows)
        draw_last_outcome(kind.name)
    for changes in (each.table("changes") for each in reports[1:]):
        draw_table(context, changes, keys=visible_columns(changes, "from", "before", "source"))
    if context.reader.boots:
        draw_coverage(reports[0].coverage)  # Last, because these rows do not depend on it.
    draw_notes(*reports, notes=())


def _draw_workbooks(context: PageContext, kind: SheetKind, rows: Sequence[Any]) -> None:
    files = {"Download a template": ((), f"{kind.name}-template.xlsx")}
    with st.container(horizontal=True):
        for label, (own, name) in (
            files | ({"Download the sheet to edit": (rows, f"{kind.name}.xlsx")} if rows else {})
        ).items():
            content = partial(write_sheet, kind, own, context.zone)
            st.download_button(label, content, name, _XLSX, on_click="ignore", icon=":material/download:")


def _draw_form(context: PageContext, kind: SheetKind, rows: Sequence[Any]) -> None:
    form, ledger = FinanceForm(f"sheet-{kind.name}"), context.reader.ledger
    verbs = ("Add", "Change", "Remove")
    action = form.choose_action(
        {"Upload": "Upload a sheet", **{verb: f"{verb} a {kind.noun}" for verb in verbs}}
    )
    file, whole, old, typed = None, False, None, None
    with st.container(key=f"{kind.name}-fields"):
        if action == "Upload":
            limit = MAX_BYTES // 10**6
            file = st.file_uploader("Sheet", key=form.key("file"), max_upload_size=limit)
            markup.remark(f"Excel or CSV, up to {limit} MB and {MAX_ROWS:,} rows. The file is not kept.")
            whole = st.checkbox("Also remove the rows that this sheet lacks", key=form.key("whole"))
        elif action != "Add":
            old = _choose_row(context, kind, form, rows)
        if action == "Add" or (action == "Change" and old is not None):
            typed = _ask_cells(context, kind, form, old)

    def preview(principal: Principal) -> FinancePreview:
        if action == "Upload":
            with saved_uploads([(file.name, file.getvalue())] if file else []) as [path]:
                return _preview(context, kind, kind.plan_file(ledger, principal, path, whole=whole), True)
        if action != "Add" and old is None:
            raise BadInput(f"choose the {kind.noun} to {action.lower()}")
        return _preview(context, kind, kind.plan_edit(ledger, principal, old, typed), False)

    draw_preview_and_confirm(context, form, preview, "Record the changes")


def _choose_row(context: PageContext, kind: SheetKind, form: FinanceForm, rows: Sequence[Any]) -> Any:
    """The options are the rows' keys, so the choice survives another person's change to the list."""
    by_key = {repr(row.key): row for row in rows}
    labels = {key: _describe(kind, _shown_cells(context, kind, row)) for key, row in by_key.items()}
    return by_key.get(form.choose_id(f"Which {kind.noun}", labels, "Choose or search", other=False) or "")


def _ask_cells(context: PageContext, kind: SheetKind, form: FinanceForm, old: Any) -> dict[str, str]:
    """The fields' keys depend on `old`, so they start again from its new values if someone changes it."""
    given = {"time zone": context.zone.key} if old is None else kind.cells(old, context.zone)
    typed = {}
    needed = [each.label for each in kind.fields if each.column in kind.layout.required]
    markup.remark(f"{' and '.join(needed)} must be filled in.")
    with st.container(horizontal=True):
        for field in kind.fields:
            key, value = form.key(f"{hash(old)}-{field.column}"), given.get(field.column, "")
            with st.container(width=200):
                typed[field.column] = _ask_cell(context, field, key, value)
    if old is not None and "until" not in typed:
        markup.remark(
            "This corrects the row for all its time. To change it from a date on, add a row instead."
        )
    return typed


def _ask_cell(context: PageContext, field: SheetField, key: str, value: str) -> str:
    is_entity = field.column == "entity"
    options = context.entity_options() if is_entity else {each: _choice_label(each) for each in field.choices}
    if not options:
        hint = field.example and f"e.g. {field.example}"
        return st.text_input(field.label, value, key=key, help=field.meaning, placeholder=hint)
    ids = list(dict.fromkeys(["", *options, value]))
    chosen = st.selectbox(
        field.label,
        ids,
        ids.index(value),
        lambda each: options.get(each, each),
        key,
        field.meaning,
        placeholder="",
        accept_new_options=is_entity,
    )
    return chosen or ""


def _choice_label(choice: str) -> str:
    return choice.replace("_", " ").capitalize()


def _preview(context: PageContext, kind: SheetKind, plan: SheetPlan, is_file: bool) -> FinancePreview:
    changes, ledger = plan.changes, context.reader.ledger
    details = [f"Warning: {each}" for each in plan.warnings]
    details += [_sentence(context, kind, each) for each in changes[:_MAX_CHANGES_SHOWN]]
    if more := len(changes[_MAX_CHANGES_SHOWN:]):
        details.append(f"And {more:,} more.")
    if is_file and plan.untouched:
        details.append(f"Rows in force that the sheet lacks, and that stay: {len(plan.untouched):,}.")
    if not changes:
        return FinancePreview("Nothing would change: these rows are already in force.", details, None)

    def record(principal: Principal) -> list[str]:
        result = record_plan(ledger, principal, plan)
        return [f"Recorded {pluralize(result.changed, 'change')}, by {principal.author}.", *result.warnings]

    added, removed = (sum(row is None for row in side) for side in zip(*changes, strict=True))
    counts = f"{added:,} added, {len(changes) - added - removed:,} changed, {removed:,} removed"
    return FinancePreview(f"Record {pluralize(len(changes), 'change')} ({counts})?", details, record)


def _sentence(context: PageContext, kind: SheetKind, change: RowChange) -> str:
    before, after = (row and _shown_cells(context, kind, row) for row in change)
    if not (before and after):
        return f"{'Add' if after else 'Remove'}: {_describe(kind, after or before)}."
    same = {column: text for column, text in after.items() if text == before[column]}
    return f"Change: {'; '.join(_differences(kind, before, after))}. For: {_describe(kind, same)}."


def _differences(kind: SheetKind, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for field in kind.fields:
        if (old := before[field.column]) != (new := after[field.column]):
            yield f"{field.label} from {old or 'empty'} to {new or 'empty'}"


def _shown_cells(context: PageContext, kind: SheetKind, row: Any) -> dict[str, str]:
    cells = kind.cells(row, context.zone)
    return cells | {key: context.words(key, "text", cells) for key in ("entity", "project") if cells.get(key)}


def _describe(kind: SheetKind, cells: Mapping[str, str]) -> str:
    return " · ".join(f"{each.label} {cells[each.column]}" for each in kind.fields if cells.get(each.column))
