"""The incidents planted in the demo, and the answer that a report should give for each."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from cacheledger.core.context import Context
from cacheledger.core.policy.verdicts import FindingCode
from cacheledger_app.demo.group import OVERFLOW_LAST_DAY, PROJECTS, offset_ms
from cacheledger_app.demo.prompts import PUBLIC_PREFIX, DemoRequest, Passage, document_passage, output_passage
from cacheledger_app.demo.traffic import CACHE_BUSTER, HANDBOOK_TOKENS, session_requests


class PlantedIncident(NamedTuple):
    """An incident and its expected findings. Its requests are NAME-1, NAME-2 and so on, a minute apart."""

    name: str
    at: int
    """Milliseconds since the demo's start."""
    engine: str
    requests: int
    codes: frozenset[FindingCode]
    """The codes of all findings that it raises. Ordinary traffic raises none."""
    owner: str | None
    recipient: str | None = None
    exposed_tokens: int = 0
    """The tokens that were served from cache in breach of a rule."""
    writer_user: str | None = None
    recipient_user: str | None = None
    document: str | None = None
    subject: str | None = None


class PlantedOutage(NamedTuple):
    """A period in which all of an engine's events are lost in transport."""

    engine: str
    start: int
    end: int


class PlantedOverspend(NamedTuple):
    """The only project that exceeds its budget, in the one month (UTC) that contains `at`."""

    entity: str
    project: str
    at: int


class PlantedCacheBuster(NamedTuple):
    """A segment that changes with every request, placed before one that never changes."""

    entity: str
    project: str
    segment: int
    stable_tokens: int


LOST_SALT = PlantedIncident(
    "lost-salt",
    offset_ms(52, 3),
    "frankfurt",
    2,
    frozenset({"cross_entity", "salt_ignored"}),
    "brevanne",
    recipient="falkenried",
    exposed_tokens=2300,
    writer_user="user-21",
    recipient_user="user-34",
    document="secondment-file-4821",
    subject="employee-4821",
)
OUT_OF_SCOPE = PlantedIncident(
    "out-of-scope",
    offset_ms(18, 5),
    "dubai",
    2,
    frozenset({"out_of_scope"}),
    "marsa",
    recipient="marsa",
    exposed_tokens=640,
    writer_user="user-12",
    recipient_user="user-13",
)
WRITE_ABROAD = PlantedIncident(
    "write-abroad",
    offset_ms(27, 9),
    "frankfurt",
    1,
    frozenset({"residency_stored"}),
    "nakheel",
    writer_user="user-15",
    document="claim-file-7730",
    subject="member-7730",
)
EXPIRED_PERMISSION = PlantedIncident(
    "expired-permission",
    offset_ms(OVERFLOW_LAST_DAY + 3),
    "dubai",
    3,
    frozenset({"residency_stored", "residency_served"}),
    "qanat",
    recipient="qanat",
    exposed_tokens=6400,
    writer_user="user-11",
    recipient_user="user-11",
    document="deal-memo-88",
)
GUESSING = PlantedIncident(
    "guessing",
    offset_ms(55, 7),
    "difc",
    21,
    frozenset({"out_of_scope"}),
    "qanat",
    recipient="qanat",
    exposed_tokens=420,
    writer_user="user-16",
    recipient_user="user-17",
)
CHANCE_OVERLAP = PlantedIncident(
    "chance-overlap",
    offset_ms(9, 2),
    "riyadh",
    2,
    frozenset({"out_of_scope"}),
    "nakheel",
    recipient="nakheel",
    exposed_tokens=3,
    writer_user="user-18",
    recipient_user="user-19",
)
UNLABELLED = PlantedIncident(
    "unlabelled", offset_ms(13, 4), "dubai", 25, frozenset({"unlabelled", "residency_stored"}), None
)
"""Its findings are all "unknown"; the other incidents' are all violations."""

INCIDENTS = (LOST_SALT, OUT_OF_SCOPE, WRITE_ABROAD, EXPIRED_PERMISSION, GUESSING, CHANCE_OVERLAP, UNLABELLED)
REFUSED = PlantedIncident(
    "refused",
    offset_ms(44, 6),
    "frankfurt",
    3,
    frozenset({"residency_refused"}),
    "nakheel",
    writer_user="user-15",
)
PASTED_KEY = PlantedIncident(
    "pasted-key",
    offset_ms(48, 8),
    "frankfurt",
    2,
    frozenset({"credential"}),
    "brevanne",
    writer_user="user-22",
)
PREVENTED = (REFUSED, PASTED_KEY)
"""The engines stop these. A refused request has no id."""
DATA_GAP = PlantedOutage("riyadh", offset_ms(36), offset_ms(37))
OVER_BUDGET = PlantedOverspend("marsa", "dispatch-agent", offset_ms(57, 6))
BUSTER = PlantedCacheBuster(*CACHE_BUSTER, len(PUBLIC_PREFIX), HANDBOOK_TOKENS)


def planted_traffic() -> Iterator[DemoRequest]:
    for plant in (_lost_salt, _overlaps, _write_abroad, _overflow, _guessing, _unlabelled, _runaway_agent):
        yield from plant()
    yield from _prevented()


def _incident_request(
    incident: PlantedIncident, number: int, context: Context | None, *prompt: Passage, enforced: bool = True
) -> DemoRequest:
    request_id = f"{incident.name}-{number}"
    at = incident.at + offset_ms(0, minutes=number - 1)
    return DemoRequest(
        at,
        request_id,
        incident.engine,
        context,
        (*PUBLIC_PREFIX, *prompt),
        output_passage(request_id, 200),
        enforced=enforced,
    )


def _writer_context(incident: PlantedIncident, project: str) -> Context:
    return Context(str(incident.owner), project, incident.writer_user, f"{incident.name}-writer")


def _recipient_context(incident: PlantedIncident, project: str) -> Context:
    return Context(str(incident.recipient), project, incident.recipient_user, f"{incident.name}-consumer")


def _question(incident: PlantedIncident, number: int, opening: Passage | None = None) -> Passage:
    length = 40 + (opening.length if opening else 0)
    return Passage("user", f"{incident.name} asks {number}", length, opening=opening)


def _incident_document(incident: PlantedIncident, length: int) -> Passage:
    return document_passage(
        str(incident.document), length, subjects=(incident.subject,) if incident.subject else ()
    )


def _lost_salt() -> Iterator[DemoRequest]:
    """Two companies each send a seconded employee's file under their own salt, and a proxy drops both."""
    file = _incident_document(LOST_SALT, 2300)
    for number, context in enumerate(
        (_writer_context(LOST_SALT, "hr-desk"), _recipient_context(LOST_SALT, "manuals")), 1
    ):
        request = _incident_request(
            LOST_SALT, number, context, file, _question(LOST_SALT, number), enforced=False
        )
        yield request._replace(salt=context.entity)


def _overlaps() -> Iterator[DemoRequest]:
    """Two users paste the same long letter; two others happen to open with the same three tokens."""
    for incident, project, length in (
        (OUT_OF_SCOPE, "customer-chat", 640),
        (CHANCE_OVERLAP, "member-chat", 3),
    ):
        opening = Passage("user", incident.name, length)
        for number, context in enumerate(
            (_writer_context(incident, project), _recipient_context(incident, project)), 1
        ):
            yield _incident_request(
                incident, number, context, _question(incident, number, opening), enforced=False
            )


def _write_abroad() -> Iterator[DemoRequest]:
    """One Saudi claim fails over to Frankfurt, and is never asked about again."""
    yield _incident_request(
        WRITE_ABROAD,
        1,
        _writer_context(WRITE_ABROAD, "claims"),
        _incident_document(WRITE_ABROAD, 1800),
        _question(WRITE_ABROAD, 1),
        enforced=False,
    )


def _overflow() -> Iterator[DemoRequest]:
    """DIFC research overflows onshore under a permission, and three more times after that has run out."""
    incident, context = EXPIRED_PERMISSION, _writer_context(EXPIRED_PERMISSION, "research")
    for day in range(2, OVERFLOW_LAST_DAY, 3):
        permitted = incident._replace(
            name=f"overflow-{day}", at=offset_ms(day, 1), document=f"deal-memo-{day}"
        )
        for number in (1, 2):
            yield _incident_request(
                permitted, number, context, _incident_document(permitted, 2600), _question(permitted, number)
            )
    for number in (1, 2, 3):
        yield _incident_request(
            incident,
            number,
            context,
            _incident_document(incident, 3200),
            _question(incident, number),
            enforced=False,
        )


def _guessing() -> Iterator[DemoRequest]:
    """A user guesses at another's message twenty times, getting two more tokens right each time."""
    message = Passage("user", "the price of the offer", 60)
    yield _incident_request(GUESSING, 1, _writer_context(GUESSING, "adviser-chat"), message, enforced=False)
    for guess in range(1, 21):
        attempt = _question(GUESSING, guess, message._replace(length=2 * guess))
        yield _incident_request(
            GUESSING, guess + 1, _recipient_context(GUESSING, "adviser-chat"), attempt, enforced=False
        )


def _unlabelled() -> Iterator[DemoRequest]:
    """A script calls the engine with no context, so nothing that it sends is treated as public."""
    for number in range(1, UNLABELLED.requests + 1):
        request = _incident_request(UNLABELLED, number, None, enforced=False)
        yield request._replace(prompt=(PUBLIC_PREFIX[0], _question(UNLABELLED, number)))


def _prevented() -> Iterator[DemoRequest]:
    """Saudi claims fail over to Frankfurt again, and a developer pastes a key into a chat, twice."""
    for number in range(1, REFUSED.requests + 1):
        yield _incident_request(
            REFUSED, number, _writer_context(REFUSED, "claims"), _question(REFUSED, number)
        )
    pasted = Passage("user", "why does this key not work", 90, credential="Private Key")
    for number in range(1, PASTED_KEY.requests + 1):
        yield _incident_request(PASTED_KEY, number, _writer_context(PASTED_KEY, "coding-agent"), pasted)


def _runaway_agent() -> Iterator[DemoRequest]:
    """An agent starts its task over and over, all within one hour."""
    project = next(each for each in PROJECTS if (each.entity, each.name) == OVER_BUDGET[:2])
    rng = Random("runaway")
    for number in range(45):
        yield from session_requests(
            project, f"runaway-{number}", OVER_BUDGET.at + offset_ms(0, minutes=number), rng
        )
