"""Recognises the messages with which SGLang changes a model's weights."""

from functools import cache
from typing import Any

from sglang_hooks.versions import installed_sglang


@cache
def weight_update_types() -> tuple[str, ...]:
    return (
        "UpdateWeightFromDiskReqInput",
        "UpdateWeightsFromDistributedReqInput",
        "UpdateWeightsFromTensorReqInput",
        "UpdateWeightsFromIPCReqInput",
        "UpdateWeightVersionReqInput",
        "EndWeightUpdateReqInput",
        *installed_sglang().plugin_weight_updates,
    )


def is_weight_update(message: Any) -> bool:
    return type(message).__name__ in weight_update_types()


def new_weight_version(update: Any) -> str | None:
    return getattr(update, "new_version", None) or getattr(update, "weight_version", None)
