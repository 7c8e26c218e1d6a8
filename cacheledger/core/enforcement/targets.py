"""Which segments a switch stops, and which a purge covers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from cacheledger.core.controls import Controls, ControlTarget, KillSwitch, Purge
from cacheledger.core.events import SegmentLabels
from cacheledger.core.policy.labelling import LabelledPrompt
from cacheledger.core.public_prompts import PublicPromptIndex
from cacheledger.core.scopes import Identity, Scope, required_ids

APPLICATION_TYPES = frozenset({"template", "system", "tools", "document"})
"""The types that an application supplies. The others arise in a conversation."""

Control = TypeVar("Control", KillSwitch, Purge)


def matches(
    target: ControlTarget, labels: SegmentLabels, identity: Identity, engine: str, model: str
) -> bool:
    """Whether a segment of a request with this identity has all the target's values."""
    return (
        _targets_engine(target, engine, model)
        and target.type in (None, labels.type)
        and target.entity in (None, labels.owner, identity.entity)
        and target.project in (None, identity.project)
        and (not target.documents or labels.document in target.documents)
        and (not target.conversations or identity.conversation in target.conversations)
        and (not target.people or _is_about_target(target, labels) or _is_written_by_target(target, labels))
    )


def covers(purge: Purge, labels: SegmentLabels, identity: Identity, engine: str, model: str) -> bool:
    """Whether a purge evicts a segment that a request with this identity stored.

    What is public belongs to no entity, project or conversation, and a shared system prompt or
    document does not belong to the conversation that happened to carry it first.
    """
    target = purge.target
    if purge.flush:
        return _targets_engine(target, engine, model)
    return not _is_exempt(target, labels) and matches(target, labels, identity, engine, model)


def first_covered(purge: Purge, labelled: LabelledPrompt, engine: str, model: str) -> int | None:
    """Returns the first segment that the purge covers. Everything after it is evicted too."""
    for index, labels in enumerate((*labelled.segments, labelled.output)):
        if covers(purge, labels, labelled.identity, engine, model):
            return index
    return None


def _may_cover(purge: Purge, labels: SegmentLabels, identity: Identity, engine: str, model: str) -> bool:
    """Whether the purge covers this segment as stored by any request with the same fork.

    Such a request may have another segment type, and any value for an id that the scope does not include.
    """
    target, ids, conversation = purge.target, _ids_fixed_by(labels.scope), identity.conversation
    if purge.flush:
        return _targets_engine(target, engine, model)
    written_by_target = target.people and (
        labels.person in target.people if "user" in ids else _is_conversation_content(labels)
    )
    return bool(
        _targets_engine(target, engine, model)
        and not _is_exempt(target, labels)
        and (labels.public or target.entity in (None, labels.owner, identity.entity))
        and ("project" not in ids or target.project in (None, identity.project))
        and (not target.documents or labels.document in target.documents)
        and (not target.people or _is_about_target(target, labels) or written_by_target)
        and ("conversation" not in ids or conversation in (target.conversations or [conversation]))
    )


def _ids_fixed_by(scope: Scope) -> frozenset[str]:
    """Returns the ids on which all writers under one fork agree. Under `api_key`, each lacks the others."""
    return frozenset(Identity._fields) if scope == "api_key" else required_ids(scope)


def _targets_engine(target: ControlTarget, engine: str, model: str) -> bool:
    return target.engine in (None, engine) and target.model in (None, model)


def _is_about_target(target: ControlTarget, labels: SegmentLabels) -> bool:
    return any(subject in target.people for subject in labels.subjects)


def _is_written_by_target(target: ControlTarget, labels: SegmentLabels) -> bool:
    return labels.person in target.people and (
        "user" in required_ids(labels.scope) or _is_conversation_content(labels)
    )


def _is_conversation_content(labels: SegmentLabels) -> bool:
    return not labels.public and labels.type not in APPLICATION_TYPES


def _is_exempt(target: ControlTarget, labels: SegmentLabels) -> bool:
    if target.documents or target.people:
        return False
    if target.conversations:
        return not _is_conversation_content(labels) and not required_ids(labels.scope) & {
            "user",
            "conversation",
        }
    return labels.public and bool(target.entity or target.project)


class _ControlIndex(Generic[Control]):
    """Indexes controls by the document, person or conversation that they target, newest first."""

    def __init__(self, controls: Iterable[Control]) -> None:
        self._by_name: dict[object, list[Control]] = defaultdict(list)
        for control in sorted(controls, key=lambda each: -each.id):
            target = control.target
            names: tuple[object, ...] = target.documents or target.people or target.conversations
            flush = isinstance(control, Purge) and control.flush
            if flush or not names:
                names = (("entity", None if flush else target.entity),)
            elif not target.documents:
                names += (("user" if target.people else "conversation", target.entity),)
            for name in names:
                self._by_name[name].append(control)

    def candidates(
        self, labels: SegmentLabels, identity: Identity, *unscoped_ids: str
    ) -> list[list[Control]]:
        """Returns lists of controls that may match. For each of `unscoped_ids`, any value may match."""
        if not self._by_name:
            return []
        names: list[object] = [labels.document, labels.person, identity.conversation, *labels.subjects]
        for entity in {None, labels.owner, identity.entity}:
            names += [(kind, entity) for kind in ("entity", *unscoped_ids)]
        return [self._by_name[name] for name in names if name in self._by_name]


class ActiveControls:
    """One version of the controls, indexed so that a look-up skips those with other targets."""

    def __init__(self, controls: Controls) -> None:
        self.version = controls.version
        self.unconfirmed_since: int | None = None
        """Set in the grace period: when the ledger last confirmed this version."""
        self._switches = _ControlIndex(controls.switches)
        self._purges = _ControlIndex(controls.purges)
        self.public_prompts = PublicPromptIndex(controls.public_prompts)

    def switch(self, labels: SegmentLabels, identity: Identity, engine: str, model: str) -> KillSwitch | None:
        for candidates in self._switches.candidates(labels, identity):
            for switch in candidates:
                if matches(switch.target, labels, identity, engine, model):
                    return switch
        return None

    def purge(self, labels: SegmentLabels, identity: Identity, engine: str, model: str) -> int | None:
        """Returns the newest purge that may cover older state under this segment's fork."""
        ids = required_ids(labels.scope)
        unscoped_ids = (
            {"user", "conversation"} - ids
            if _is_conversation_content(labels) or ids & {"user", "conversation"}
            else ()
        )
        newest = [
            next((each.id for each in candidates if _may_cover(each, labels, identity, engine, model)), None)
            for candidates in self._purges.candidates(labels, identity, *unscoped_ids)
        ]
        return max((each for each in newest if each is not None), default=None)
