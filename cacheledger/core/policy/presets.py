"""The labels that each type of segment has when neither the policy nor the request says more.

No preset makes content public: that takes a line of policy or a signed label.
"""

from cacheledger.core.events import SegmentType
from cacheledger.core.scopes import DeclaredScope, Sensitivity

PresetLabels = dict[SegmentType, tuple[DeclaredScope, Sensitivity]]

_BALANCED: PresetLabels = {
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
_STRICT: PresetLabels = {
    **_BALANCED,
    "tool_output": ("turn", "confidential"),
    "scratchpad": ("turn", "confidential"),
}

PRESETS = {"balanced": _BALANCED, "strict": _STRICT}
