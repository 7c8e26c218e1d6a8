"""Reports on the policy, public prompts and API keys, and the check of the whole ledger."""

from types import FunctionType

from cacheledger.core.policy.model import Policy
from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter

REPORTS = (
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
        "ledger.reports.compliance.policy_history:policy_history",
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
            ReportParameter("draft_name", "What to call the draft in a file.", on_command_line=False),
            ReportParameter("drafted_by", "Who wrote the draft.", on_command_line=False),
        ),
        in_report_group=False,
    ),
    ReportDefinition(
        "policy-rules",
        "Show a version of the policy in sentences, what it changed, and which engines have received it.",
        "ledger.reports.compliance.policy_history:policy_version",
        ("compliance",),
        (
            ReportParameter(
                "version",
                "The version's number. By default, the one in force.",
                int,
                minimum=1,
                positional=True,
            ),
            ReportParameter("draft", "A draft to show instead.", Policy, on_command_line=False),
        ),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
    ReportDefinition(
        "policy-proposals",
        "List the proposed changes of policy, or show what one of them would change.",
        "ledger.reports.compliance.policy_proposals:policy_proposals",
        ("compliance",),
        (ReportParameter("proposal", "A proposal's id.", int, minimum=0, positional=True),),
        period=(),
        entity_filter=None,
        limited_by_rights=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "public-prompt-candidates",
        "List the prompts that several entities send, which could be approved as public.",
        "ledger.reports.prompt_candidates:prompt_candidates",
        ("compliance", "engineering"),
        in_report_group=False,
    ),
    ReportDefinition(
        "verification",
        "Verify every entry of the ledger against its signatures, and say what was checked.",
        "ledger.reports.verification:verification",
        ("compliance",),
        (
            ReportParameter("key", "A public key to trust, instead of the ledger's own."),
            ReportParameter(
                "checkpoints", "The text of a checkpoint that was kept elsewhere.", repeated=True
            ),
            ReportParameter("progress", "A `ProgressReporter`.", FunctionType, on_command_line=False),
        ),
        period=(),
        entity_filter=None,
        takes_principal=True,
        in_report_group=False,
    ),
)
