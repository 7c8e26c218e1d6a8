"""Reports on kill switches, purges and the policy."""

from cacheledger.core.policy.model import Policy
from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "controls",
        "List the active switches and the purges, or show one with each replica's progress.",
        "ledger.reports.controls:controls",
        ("engineering", "operate"),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
        outputs=(),
    ),
    ReportDefinition(
        "control",
        "One switch or purge, with each replica's progress.",
        "ledger.reports.controls:control",
        ("engineering", "operate"),
        (ReportParameter("entry", "The id of the switch or purge.", int, required=True),),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
    ReportDefinition(
        "public-prompts",
        "List the approved texts and tool sets, and whether the engines have acknowledged each.",
        "ledger.reports.public_prompts:public_prompts",
        ("compliance", "engineering"),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
        outputs=("csv",),
    ),
    ReportDefinition(
        "api-keys",
        "List the API keys, with each one's last use and whether the engines know of it.",
        "ledger.reports.api_keys:api_keys",
        ("compliance", "operate"),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
        outputs=("csv",),
    ),
    ReportDefinition(
        "policy-history",
        "List every version of the policy, with its author and the time from which it was in force.",
        "ledger.reports.compliance.dry_run:policy_history",
        ("compliance",),
        period=(),
        entity_filter=None,
        in_report_group=False,
        outputs=("csv",),
    ),
    ReportDefinition(
        "policy-dry-run",
        "Judge a past period under a draft, and show the findings gained and lost. Nothing is recorded.",
        "ledger.reports.compliance.dry_run:dry_run",
        ("compliance",),
        (
            ReportParameter(
                "draft", "The draft, as a parsed `Policy`.", Policy, required=True, on_command_line=False
            ),
        ),
        in_report_group=False,
    ),
)
