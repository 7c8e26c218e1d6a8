"""The figures and columns of the readiness report."""

from ledger.reports.columns import REQUEST, as_details
from ledger.reports.model import Column

REQUESTS = Column("requests", "Requests", "count", "Served by engines in observe mode.")
REFUSALS = as_details(
    Column("refused_residency", "Refused for residency", "count", "Their data may not be on the engine."),
    Column("refused_unlabelled", "Refused as unlabelled", "count", "They have no valid key or context."),
    Column(
        "refused_unknown_entity", "Refused for an unknown entity", "count", "The policy lacks their entity."
    ),
)
_CURRENCY = Column("currency", "Currency")
_MEASURES = (
    REQUESTS,
    Column(
        "hit_rate_before", "Hit rate now", "share", "Cached tokens divided by prompt tokens, as observed."
    ),
    Column(
        "hit_rate_after",
        "Hit rate enforced",
        "share",
        "The predicted hit rate of the requests that would not be refused.",
    ),
    Column(
        "cost_before", "Cost now", "money", "Prompt and output tokens, at the rates of each request's time."
    ),
    Column("cost_after", "Cost enforced", "money", "The same cost with the predicted hits."),
    Column("refused", "Refused", "count", "Requests that would get HTTP 403."),
    *REFUSALS,
)
_TOKEN_DETAILS = as_details(
    Column("prompt_tokens", "Prompt tokens", "tokens"),
    Column("lost_tokens", "Cached tokens lost", "tokens", "Observed hits less predicted hits."),
    Column("unpriced_tokens", "Unpriced tokens", "tokens", "Tokens that no rate covers. They are not free."),
)
_PROJECT = (
    Column("entity", "Entity", "text", "Not known for unlabelled requests."),
    Column("project", "Project"),
)
_CHANGE = Column("change", "Change", "text", "A stable code for the kind of change.", detail=True)
_WON = (
    Column("won_tokens", "Tokens won back", "tokens", "Compared with enforcing the policy as it is."),
    Column("saving", "Saving", "money", "What those tokens would save."),
)
_GAIN = (
    Column("advice", "What to do"),
    Column("unrefused_requests", "No longer refused", "count", "Requests that the change lets through."),
    *_WON,
)

TOTALS = (*_MEASURES, *_TOKEN_DETAILS, *as_details(_CURRENCY))
PROJECTS = (*_PROJECT, *_MEASURES, _CURRENCY, *_TOKEN_DETAILS, *as_details(_CHANGE, *_GAIN))
BEST_CHANGES = (*_PROJECT, _CHANGE, *_GAIN, _CURRENCY)
CHANGES = (_CHANGE, *_GAIN, _CURRENCY, Column("projects", "Projects", "count", "The projects that gain."))
SHARED_PROMPTS = (
    Column("prompt", "Prompt", "id", "Its number in this report only."),
    Column("types", "Part", "text", "A system message, a tool set or both."),
    Column("tokens", "Length", "tokens", "The shared part that is not yet public, in whole pages."),
    Column("entities", "Entities"),
    REQUESTS,
    *_WON,
    _CURRENCY,
    Column("request_id", "Example", "id", "The id that the engine returned to the application."),
    *as_details(Column("entity", "Example's entity"), REQUEST),
)
