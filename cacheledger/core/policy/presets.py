"""The default labels of each type of segment, used where neither the policy nor the request gives any.

No preset makes content public: that needs a rule in the policy, or a signed label.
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
