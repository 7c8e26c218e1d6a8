"""The policy's data model. Field names are the TOML keys."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from cacheledger.core.events import Count, Name, SegmentType, Tier
from cacheledger.core.scopes import DeclaredScope, Sensitivity


class PolicyTable(
    Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, gc=False
):
    """A table of the policy file. It is in no cycle, so the garbage collector need not scan it."""


class SegmentRule(PolicyTable, frozen=True, kw_only=True):
    """The default labels of a type of segment, for requests that give none."""

    scope: DeclaredScope | None = None
    sensitivity: Sensitivity | None = None
    ttl_s: Count | None = None


class SensitivityRule(PolicyTable, frozen=True, kw_only=True):
    """Limits for one sensitivity, which no label can override."""

    widest_scope: DeclaredScope | None = None
    longest_ttl_s: Count | None = None
    tiers: tuple[Tier, ...] = ("device", "host", "storage")
    """The tiers in which state of this sensitivity may be held."""
    encrypted_tiers: tuple[Tier, ...] = ()
    """The tiers that may hold it only if they are declared encrypted on the engine."""


class EnforcementSettings(PolicyTable, frozen=True, kw_only=True):
    """What an engine in enforce mode does where the rest of the policy leaves a choice."""

    residency: Literal["refuse", "uncached"] = "refuse"
    unlabelled: Literal["refuse", "uncached"] = "uncached"
    missing_id: Literal["uncached", "nearest"] = "uncached"
    """For a scope that needs an id which the request lacks. It changes labels, so it holds in both modes."""
    stale_after_s: Annotated[int, Meta(ge=10, le=86_400)] = 60
    outage_grace_s: Annotated[int, Meta(ge=0, le=604_800)] = 0
    detect_credentials: bool = True
    safety_version: Name | None = None
    reuse_key_sampling: bool = False
    cold_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    cold_seed: Count = 0


class ExposureLimit(PolicyTable, frozen=True, kw_only=True):
    """How long, and how often, one person's or document's personal state may be reused."""

    id: Name
    action: Literal["revalidation", "consent", "purge"] = "revalidation"
    reuses: Annotated[int, Meta(ge=1, lt=2**40)] | None = None
    after_s: Annotated[int, Meta(ge=1, lt=2**40)] | None = None
    entity: Name | None = None


class FindingLimit(PolicyTable, frozen=True, kw_only=True):
    """Activates a kill switch when this many violations are detected within `within_s`."""

    id: Name
    findings: Annotated[int, Meta(ge=1, lt=2**40)]
    within_s: Annotated[int, Meta(ge=10, le=86_400)] = 300
    codes: tuple[Name, ...] = ()
    per: Literal["entity", "engine", "all"] = "entity"


class CaseRules(PolicyTable, frozen=True, kw_only=True):
    """Which overlaps between prompts raise a case. Each is a finding either way."""

    chance_tokens: Annotated[int, Meta(ge=0, le=4096)] = 8
    guesses: Annotated[int, Meta(ge=2, le=4096)] = 5


class Jurisdiction(PolicyTable, frozen=True, kw_only=True):
    name: Name | None = None


class LedgerSite(PolicyTable, frozen=True, kw_only=True):
    """The jurisdiction of the ledger itself."""

    jurisdiction: Name | None = None
    sensitivity: Literal["internal", "confidential", "personal", "secret"] = "personal"
    """The sensitivity of the ledger's events. They hold no content, but they do hold people's handles."""
    archive_after_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None
    """Entries move from the database to the storage this long after the day of their receipt has ended."""
    expire_after_days: Annotated[int, Meta(ge=1, le=36_500)] | None = None
    """Entries are deleted this long after the day of their receipt has ended."""


class ProjectPolicy(PolicyTable, frozen=True, kw_only=True):
    name: Name | None = None
    segments: dict[SegmentType, SegmentRule] = {}


class EntityPolicy(PolicyTable, frozen=True, kw_only=True):
    name: Name | None = None
    jurisdiction: Name | None = None
    projects: dict[Name, ProjectPolicy] = {}


class EnginePolicy(PolicyTable, frozen=True, kw_only=True):
    name: Name | None = None
    jurisdiction: Name | None = None
    replicas: Annotated[int, Meta(ge=1, le=4096)] = 1
    encrypted: dict[Tier, bool] = {}
    """As the operator declares it. An engine cannot tell, so a tier that is left out is unknown."""


class ProviderPolicy(PolicyTable, frozen=True, kw_only=True):
    """What the operator declares about a hosted provider, for what its usage records leave out."""

    name: Name | None = None
    jurisdiction: Name | None = None
    """Where a request runs if its record names no region."""
    regions: dict[Name, Name] = {}
    """The jurisdiction of each region that a record may name."""
    retention_s: Count | None = None
    """How long the provider caches a prompt, unless the record gives a longer time."""


class IdentityFields(PolicyTable, frozen=True, kw_only=True):
    """The headers or claims that hold each id. Of several, the first that gives a value counts."""

    entity: tuple[Name, ...] | None = None
    project: tuple[Name, ...] | None = None
    user: tuple[Name, ...] | None = None
    conversation: tuple[Name, ...] | None = None


class Team(PolicyTable, frozen=True, kw_only=True):
    """Where one of a gateway's or an issuer's teams belongs."""

    entity: Name
    project: Name | None = None


class IdentitySource(PolicyTable, frozen=True, kw_only=True):
    """A party that is trusted to name callers."""

    entity: Name | None = None
    """The entity of all its callers."""
    project: Name | None = None
    """The project of a caller for whom nothing else gives one."""
    teams: dict[Name, Team] = {}
    """By the value of the entity's header or claim. With no teams, that value is the entity's id."""


class GatewayPolicy(IdentitySource, frozen=True, kw_only=True):
    preset: Literal["litellm", "open-webui", "envoy-ai-gateway"] | None = None
    headers: IdentityFields = IdentityFields()


class IssuerPolicy(IdentitySource, frozen=True, kw_only=True):
    """An issuer of JWTs, such as the company's identity provider."""

    issuer: Name
    audience: Name
    jwks_url: Annotated[str, Meta(min_length=1, max_length=2048)]
    claims: IdentityFields = IdentityFields()


class Permission(PolicyTable, frozen=True, kw_only=True):
    """Allows data of the listed sensitivities to go in one direction. Both dates are inclusive, in UTC."""

    id: Name
    source: Name = field(name="from")
    target: Name = field(name="to")
    sensitivities: tuple[Sensitivity, ...]
    valid_from: date = date.min
    valid_until: date = date.max
    basis: str | None = None


class Policy(PolicyTable, frozen=True, kw_only=True):
    """The default value is the policy of a ledger that has none: no jurisdictions and no permissions."""

    format: Literal[1] = 1
    preset: Literal["strict", "balanced"] = "balanced"
    jurisdictions: dict[Name, Jurisdiction] = {}
    ledger: LedgerSite = LedgerSite()
    entities: dict[Name, EntityPolicy] = {}
    engines: dict[Name, EnginePolicy] = {}
    providers: dict[Name, ProviderPolicy] = {}
    transfers: tuple[Permission, ...] = ()
    """Permissions between jurisdictions."""
    sharing: tuple[Permission, ...] = ()
    """Permissions between entities."""
    segments: dict[SegmentType, SegmentRule] = {}
    sensitivities: dict[Sensitivity, SensitivityRule] = {}
    enforcement: EnforcementSettings = EnforcementSettings()
    cases: CaseRules = CaseRules()
    exposure_limits: tuple[ExposureLimit, ...] = ()
    finding_limits: tuple[FindingLimit, ...] = ()
    contracts: dict[Name, dict[Name, Any]] = {}
    """For each route, the expected values of fields of its cache contract."""
    gateways: dict[Name, GatewayPolicy] = {}
    issuers: dict[Name, IssuerPolicy] = {}
    require_approval: bool = False
    """Whether a later version needs a second person's approval. Engines are not sent this setting."""

    def entity_place(self, entity: str | None) -> str | None:
        """Returns the entity's jurisdiction, or None if it is not known."""
        return self.entities[entity].jurisdiction if entity in self.entities else None

    def tiers_for(self, engine: str, sensitivity: Sensitivity) -> tuple[Tier, ...]:
        """Returns the tiers of this engine that may hold state of this sensitivity."""
        rule = self.sensitivities.get(sensitivity) or SensitivityRule()
        encrypted = self.engines[engine].encrypted if engine in self.engines else {}
        return tuple(tier for tier in rule.tiers if tier not in rule.encrypted_tiers or encrypted.get(tier))

    def engine_place(self, engine: str) -> str | None:
        """Returns the engine's jurisdiction, or None if it is not known."""
        return self.engines[engine].jurisdiction if engine in self.engines else None


def find_permission(
    permissions: Iterable[Permission], source: str, target: str, sensitivity: Sensitivity, day: date
) -> Permission | None:
    for permission in permissions:
        if (
            (permission.source, permission.target) == (source, target)
            and sensitivity in permission.sensitivities
            and permission.valid_from <= day <= permission.valid_until
        ):
            return permission
    return None


class PolicyVersion(Struct, frozen=True):
    version: int
    effective: int
    policy: Policy


class PolicyHistory:
    """At any instant, the version in force is the newest whose effective time has come."""

    def __init__(self, versions: Iterable[PolicyVersion] = ()) -> None:
        self.versions = sorted(versions, key=lambda each: each.version)
        self._timeline = [PolicyVersion(0, -1, Policy())]
        for each in self.versions:
            self._timeline = [*(old for old in self._timeline if old.effective < each.effective), each]
        self._starts = [each.effective for each in self._timeline]

    def at(self, instant: int) -> PolicyVersion:
        return self._timeline[max(bisect_right(self._starts, instant) - 1, 0)]

    def starts(self) -> list[int]:
        """Each instant at which another version comes into force, in order."""
        return self._starts[1:]

    @property
    def newest(self) -> PolicyVersion:
        """The last version that was applied, in force or not. With none, it is version 0."""
        return self._timeline[-1]

    def scheduled(self, instant: int) -> list[PolicyVersion]:
        """The versions that will come into force after `instant`, in order."""
        return self._timeline[max(bisect_right(self._starts, instant), 1) :]

    def requires_approval(self, instant: int) -> bool:
        """A scheduled version counts too. Otherwise one person could replace it before its date."""
        return any(each.policy.require_approval for each in (self.at(instant), *self.scheduled(instant)))

    def next_change(self, instant: int) -> int | None:
        following = bisect_right(self._starts, instant)
        return self._starts[following] if following < len(self._starts) else None
