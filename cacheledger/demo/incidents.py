"""What is planted in the demo, and the answer that a report should give for each."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from cacheledger.demo.group import OVERFLOW_LAST_DAY, PROJECTS, after
from cacheledger.demo.prompts import PUBLIC, Call, Passage, answer, document
from cacheledger.demo.traffic import CACHE_BUSTER, HANDBOOK_TOKENS, session
from ledger.core.context import Context
from ledger.core.policy.verdicts import Code


class Incident(NamedTuple):
    """Its requests have the ids NAME-1, NAME-2 and so on, a minute apart."""

    name: str
    at: int
    """Since the demo's start."""
    engine: str
    requests: int
    codes: frozenset[Code]
    """Every finding that it raises. Nothing else in the demo raises any."""
    owner: str | None
    consumer: str | None = None
    exposed_tokens: int = 0
    """Served from cache against a rule."""
    writer_user: str | None = None
    consumer_user: str | None = None
    document: str | None = None
    subject: str | None = None


class Outage(NamedTuple):
    """Every event of the engine in this time is lost on the way."""

    engine: str
    start: int
    end: int


class Overspend(NamedTuple):
    """The only project to pass its budget, in the one month (UTC) that holds `at`."""

    entity: str
    project: str
    at: int


class Buster(NamedTuple):
    """A segment that changes with every request, before one that never does."""

    entity: str
    project: str
    segment: int
    stable_tokens: int


LOST_SALT = Incident(
    "lost-salt",
    after(52, 3),
    "frankfurt",
    2,
    frozenset({"cross_entity", "salt_ignored"}),
    "brevanne",
    consumer="falkenried",
    exposed_tokens=2300,
    writer_user="user-21",
    consumer_user="user-34",
    document="secondment-file-4821",
    subject="employee-4821",
)
OUT_OF_SCOPE = Incident(
    "out-of-scope",
    after(18, 5),
    "dubai",
    2,
    frozenset({"out_of_scope"}),
    "marsa",
    consumer="marsa",
    exposed_tokens=640,
    writer_user="user-12",
    consumer_user="user-13",
)
WRITE_ABROAD = Incident(
    "write-abroad",
    after(27, 9),
    "frankfurt",
    1,
    frozenset({"residency_stored"}),
    "nakheel",
    writer_user="user-15",
    document="claim-file-7730",
    subject="member-7730",
)
EXPIRED_PERMISSION = Incident(
    "expired-permission",
    after(OVERFLOW_LAST_DAY + 3),
    "dubai",
    3,
    frozenset({"residency_stored", "residency_served"}),
    "qanat",
    consumer="qanat",
    exposed_tokens=6400,
    writer_user="user-11",
    consumer_user="user-11",
    document="deal-memo-88",
)
GUESSING = Incident(
    "guessing",
    after(55, 7),
    "difc",
    21,
    frozenset({"out_of_scope"}),
    "qanat",
    consumer="qanat",
    exposed_tokens=420,
    writer_user="user-16",
    consumer_user="user-17",
)
CHANCE_OVERLAP = Incident(
    "chance-overlap",
    after(9, 2),
    "riyadh",
    2,
    frozenset({"out_of_scope"}),
    "nakheel",
    consumer="nakheel",
    exposed_tokens=3,
    writer_user="user-18",
    consumer_user="user-19",
)
UNLABELLED = Incident(
    "unlabelled", after(13, 4), "dubai", 25, frozenset({"unlabelled", "residency_stored"}), None
)
"""Its findings are all "unknown"; the other incidents' are all violations."""

INCIDENTS = (LOST_SALT, OUT_OF_SCOPE, WRITE_ABROAD, EXPIRED_PERMISSION, GUESSING, CHANCE_OVERLAP, UNLABELLED)
REFUSED = Incident(
    "refused",
    after(44, 6),
    "frankfurt",
    3,
    frozenset({"residency_refused"}),
    "nakheel",
    writer_user="user-15",
)
PASTED_KEY = Incident(
    "pasted-key", after(48, 8), "frankfurt", 2, frozenset({"credential"}), "brevanne", writer_user="user-22"
)
PREVENTED = (REFUSED, PASTED_KEY)
"""The engines stop these. A refused request has no id."""
DATA_GAP = Outage("riyadh", after(36), after(37))
OVER_BUDGET = Overspend("marsa", "dispatch-agent", after(57, 6))
BUSTER = Buster(*CACHE_BUSTER, len(PUBLIC), HANDBOOK_TOKENS)


def planted_traffic() -> Iterator[Call]:
    for plant in (_lost_salt, _overlaps, _write_abroad, _overflow, _guessing, _unlabelled, _runaway_agent):
        yield from plant()
    yield from _prevented()


def _call(
    incident: Incident, number: int, context: Context | None, *prompt: Passage, scoped: bool = True
) -> Call:
    request_id = f"{incident.name}-{number}"
    at = incident.at + after(0, minutes=number - 1)
    return Call(
        at, request_id, incident.engine, context, (*PUBLIC, *prompt), answer(request_id, 200), scoped=scoped
    )


def _writer(incident: Incident, project: str) -> Context:
    return Context(str(incident.owner), project, incident.writer_user, f"{incident.name}-writer")


def _consumer(incident: Incident, project: str) -> Context:
    return Context(str(incident.consumer), project, incident.consumer_user, f"{incident.name}-consumer")


def _question(incident: Incident, number: int, opening: Passage | None = None) -> Passage:
    length = 40 + (opening.length if opening else 0)
    return Passage("user", f"{incident.name} asks {number}", length, opening=opening)


def _file(incident: Incident, length: int) -> Passage:
    return document(str(incident.document), length, subjects=(incident.subject,) if incident.subject else ())


def _lost_salt() -> Iterator[Call]:
    """Two companies each send a seconded employee's file under their own salt, and a proxy drops both."""
    file = _file(LOST_SALT, 2300)
    for number, context in enumerate((_writer(LOST_SALT, "hr-desk"), _consumer(LOST_SALT, "manuals")), 1):
        call = _call(LOST_SALT, number, context, file, _question(LOST_SALT, number), scoped=False)
        yield call._replace(salt=context.entity)


def _overlaps() -> Iterator[Call]:
    """Two users paste the same long letter; two others happen to open with the same three tokens."""
    for incident, project, length in (
        (OUT_OF_SCOPE, "customer-chat", 640),
        (CHANCE_OVERLAP, "member-chat", 3),
    ):
        opening = Passage("user", incident.name, length)
        for number, context in enumerate((_writer(incident, project), _consumer(incident, project)), 1):
            yield _call(incident, number, context, _question(incident, number, opening), scoped=False)


def _write_abroad() -> Iterator[Call]:
    """One Saudi claim fails over to Frankfurt, and is never asked about again."""
    yield _call(
        WRITE_ABROAD,
        1,
        _writer(WRITE_ABROAD, "claims"),
        _file(WRITE_ABROAD, 1800),
        _question(WRITE_ABROAD, 1),
        scoped=False,
    )


def _overflow() -> Iterator[Call]:
    """DIFC research overflows onshore under a permission, and three more times after that has run out."""
    incident, context = EXPIRED_PERMISSION, _writer(EXPIRED_PERMISSION, "research")
    for day in range(2, OVERFLOW_LAST_DAY, 3):
        permitted = incident._replace(name=f"overflow-{day}", at=after(day, 1), document=f"deal-memo-{day}")
        for number in (1, 2):
            yield _call(permitted, number, context, _file(permitted, 2600), _question(permitted, number))
    for number in (1, 2, 3):
        yield _call(
            incident, number, context, _file(incident, 3200), _question(incident, number), scoped=False
        )


def _guessing() -> Iterator[Call]:
    """Each of twenty guesses at another user's message is right for two tokens more than the last."""
    message = Passage("user", "the price of the offer", 60)
    yield _call(GUESSING, 1, _writer(GUESSING, "adviser-chat"), message, scoped=False)
    for guess in range(1, 21):
        attempt = _question(GUESSING, guess, message._replace(length=2 * guess))
        yield _call(GUESSING, guess + 1, _consumer(GUESSING, "adviser-chat"), attempt, scoped=False)


def _unlabelled() -> Iterator[Call]:
    """A script calls the engine directly, with no context, so nothing that it sends is granted as public."""
    for number in range(1, UNLABELLED.requests + 1):
        call = _call(UNLABELLED, number, None, scoped=False)
        yield call._replace(prompt=(PUBLIC[0], _question(UNLABELLED, number)))


def _prevented() -> Iterator[Call]:
    """Saudi claims fail over to Frankfurt again, and a developer pastes a key into a chat, twice."""
    for number in range(1, REFUSED.requests + 1):
        yield _call(REFUSED, number, _writer(REFUSED, "claims"), _question(REFUSED, number))
    pasted = Passage("user", "why does this key not work", 90, credential="Private Key")
    for number in range(1, PASTED_KEY.requests + 1):
        yield _call(PASTED_KEY, number, _writer(PASTED_KEY, "coding-agent"), pasted)


def _runaway_agent() -> Iterator[Call]:
    """An agent starts its task over and over, all within one hour."""
    project = next(each for each in PROJECTS if (each.entity, each.name) == OVER_BUDGET[:2])
    chance = Random("runaway")
    for number in range(45):
        yield from session(project, f"runaway-{number}", OVER_BUDGET.at + after(0, minutes=number), chance)
