"""The labels that each type of segment has when neither the policy nor the request says more.

No preset makes content public: that takes a line of policy or a signed label.
"""

from ledger.core.events import SegmentType
from ledger.core.scopes import DeclaredScope, Sensitivity

Defaults = dict[SegmentType, tuple[DeclaredScope, Sensitivity]]

_BALANCED: Defaults = {
    "template": ("public", "public"),
    "system": ("entity", "internal"),
    "tools": ("entity", "internal"),
    "document": ("entity", "confidential"),
    "user": ("user", "confidential"),
    "media": ("user", "confidential"),
    "output": ("user", "confidential"),
    "summary": ("user", "confidential"),
    "tool_input": ("conversation", "confidential"),
    "tool_output": ("conversation", "confidential"),
    "scratchpad": ("conversation", "confidential"),
}
_STRICT: Defaults = {
    **_BALANCED,
    "tool_output": ("turn", "confidential"),
    "scratchpad": ("turn", "confidential"),
}

PRESETS = {"balanced": _BALANCED, "strict": _STRICT}
