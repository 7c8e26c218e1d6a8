"""Makes a command from a report's definition in the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    HomeOption,
    JsonOption,
    PdfOption,
    TableOption,
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader
from ledger.access import Principal, administrator
from ledger.reports.catalogue import find_report
from ledger.reports.catalogue.arguments import parse_arguments
from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter
from ledger.reports.model import MAX_PAGE_ROWS, Report

_XlsxOption = Annotated[
    Path | None, typer.Option("--xlsx", metavar="FILE", help="Write the report as an Excel workbook.")
]


@dataclass
class ReportInvocation:
    """One run of a report's command: the values of its flags, and the steps that it usually takes."""

    definition: ReportDefinition
    arguments: dict[str, Any]
    """The values of the report's parameters, by name."""
    home: Path | None
    as_json: bool
    as_csv: bool = False
    table: str | None = None
    pdf: Path | None = None
    author: str | None = None
    xlsx: Path | None = None

    @property
    def writes_files(self) -> bool:
        return bool(self.pdf or self.xlsx)

    @property
    def principal(self) -> Principal:
        """Only a report that records its author looks up the login name, since a container may have none."""
        if self.definition.takes_principal:
            return administrator(author_or_login(self.author))
        return administrator("command line")

    def run(self, progress: str | None = None) -> Report:
        """Opens the ledger and runs the report. `progress` labels a progress bar, for a slow report."""
        from contextlib import nullcontext

        from cacheledger_app.cli.progress import progress_bar
        from ledger.reports.catalogue.runner import run_report

        parse_arguments(self.definition, self.arguments)  # Refuse a typo before any indexing.
        with open_reader(self.home) as reader, progress_bar(progress, None) if progress else nullcontext():
            return run_report(reader, self.principal, self.definition.name, **self.arguments)

    def output(self, report: Report) -> None:
        """Writes the report as the flags ask, after `run`. A file replaces the text, but not JSON or CSV."""
        from cacheledger_app.cli.output import print_lines, print_report

        if self.as_csv or self.writes_files:
            print_lines(*report.file_warnings, err=True)
        if self.writes_files:
            self._write_files(report)
        if self.as_json or self.as_csv or self.table or not self.writes_files:
            zone = report.zone or self.arguments.get("zone") or "UTC"
            print_report(report, as_json=self.as_json, as_csv=self.as_csv, table=self.table, zone=zone)
        if any(each.key == self.definition.success_figure and not each.value for each in report.figures):
            raise typer.Exit(1)

    def _write_files(self, report: Report) -> None:
        from cacheledger_app.cli.output import save_file
        from ledger.reports.files import report_file

        with open_ledger(self.home) as ledger:
            if self.pdf:
                save_file(report_file(ledger, report, "pdf"), self.pdf, report.coverage)
            if self.xlsx:
                save_file(report_file(ledger, report, "xlsx"), self.xlsx, report.coverage)


def _run_and_output(invocation: ReportInvocation) -> None:
    invocation.output(invocation.run())


def report_command(name: str, handler: Callable[..., None] = _run_and_output) -> Callable[..., None]:
    """Returns a Typer command for the report of that name, with its flags and help.

    A command that prints in its own way passes a `handler`, which is called with the `ReportInvocation`.
    Any further parameters of the handler become further flags.
    """
    definition = find_report(name)
    inputs = [_input_flag(each) for each in definition.all_parameters if each.on_command_line]
    extras = [
        each.replace(kind=Parameter.KEYWORD_ONLY) for each in list(signature(handler).parameters.values())[1:]
    ]

    def command(**values: Any) -> None:
        arguments = {each.name: values.pop(each.name) for each in inputs}
        extra_values = {each.name: values.pop(each.name) for each in extras}
        invocation = ReportInvocation(definition, arguments, **values)
        if invocation.as_json and invocation.as_csv:
            raise BadInput("choose --json or --csv, not both")
        if definition.paged and invocation.as_csv and arguments["page_size"] is None:
            arguments["page_size"] = MAX_PAGE_ROWS
        handler(invocation, **extra_values)

    flags = [*inputs, *extras, *_output_flags(definition)]
    command.__name__ = name
    command.__doc__ = definition.summary
    command.__signature__ = Signature(flags)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in flags}
    return command


def _input_flag(parameter: ReportParameter) -> Parameter:
    kind: Any = parameter.kind
    if parameter.repeated:
        kind = list[kind]
    if parameter.default is None and not parameter.required:
        kind = kind | None
    settings: dict[str, Any] = {
        "help": parameter.help,
        "metavar": parameter.metavar,
        "min": parameter.minimum,
        "max": parameter.maximum,
        "case_sensitive": False,
    }
    if parameter.positional:
        info = typer.Argument(**settings)
    else:
        info = typer.Option(parameter.flag or f"--{parameter.name.replace('_', '-')}", **settings)
    default = Parameter.empty if parameter.required else parameter.default
    return _flag(parameter.name, Annotated[kind, info], default)


def _output_flags(definition: ReportDefinition) -> list[Parameter]:
    flags = []
    if "table" in definition.outputs:
        flags.append(_flag("table", TableOption, definition.default_table))
    flags.append(_flag("as_json", JsonOption, False))
    if "csv" in definition.outputs:
        flags.append(_flag("as_csv", CsvOption, False))
    if "pdf" in definition.outputs:
        flags.append(_flag("pdf", PdfOption, None))
    if {"csv", "pdf"} & {*definition.outputs}:
        flags.append(_flag("xlsx", _XlsxOption, None))
    if definition.takes_principal:
        flags.append(_flag("author", AuthorOption, None))
    return [*flags, _flag("home", HomeOption, None)]


def _flag(name: str, annotation: object, default: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
