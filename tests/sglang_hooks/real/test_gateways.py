"""Applications that nobody rewrote keep their hits behind LiteLLM and behind sglang-router.

The gateways run with the files and flags that docs/gateways.md shows.
"""

import shlex
from uuid import NAMESPACE_OID, uuid5

import pytest
from openai import InternalServerError, PermissionDeniedError

from cacheledger import Application, Segment
from tests.conformance.drivers import SGLANG
from tests.conformance.operators import ABROAD, SECOND_ENGINE, operating
from tests.conformance.rig import ENGINE, serving, words
from tests.conformance.teams import TEAMS, client, consumed, send, teams_check
from tests.support.command import run
from tests.support.manual import blocks

pytestmark = pytest.mark.sglang

PAGE = "docs/gateways.md"
TEAM_IDS = {team: str(uuid5(NAMESPACE_OID, team)) for team in (*TEAMS, ABROAD)}
"""LiteLLM makes a team's id a UUID. The page maps that of `cargo`."""


def shown(language):
    (block,) = blocks(PAGE, language)
    return block.text


def question(seed):
    return [{"role": "user", "content": words(seed, 12)}]


@pytest.fixture(scope="module")
def operator(enforcing, tmp_path_factory):
    teams = (f'"{key}" = {{ entity = "{team}" }}\n' for team, key in TEAM_IDS.items() if team != "cargo")
    gateway = shown("toml").removeprefix("[entities.cargo]\n") + "".join(teams)
    with operating(enforcing, tmp_path_factory.mktemp("operator"), gateway) as operator:
        yield operator


@pytest.fixture(scope="module")
def keys(operator):
    return {team: operator.create_key("--entity", team) for team in (*TEAMS, ABROAD)}


@pytest.fixture(scope="module")
def check_teams(shared_data, operator, plugin_off, tmp_path_factory):
    return teams_check(shared_data, operator, plugin_off, tmp_path_factory.mktemp("teams"))


class TestBehindLiteLLM:
    KEYS = {team: f"sk-{team}" for team in (*TEAMS, ABROAD)}  # noqa: RUF012

    @pytest.fixture(scope="class")
    def litellm(self, gateways, operator, enforcing, tmp_path_factory):
        """Beside the page's model, it has `smol-routed` behind a router, and `other`, which is not listed."""
        teams = {key: {"team_id": TEAM_IDS[team]} for team, key in self.KEYS.items()} | {"sk-no-team": {}}
        teams["sk-ana"] = {"team_id": TEAM_IDS["sales"], "team_alias": "Zürich", "user_id": "Ána"}
        folder, url = tmp_path_factory.mktemp("litellm"), enforcing.server.url
        with gateways.Router(folder / "router", shown("python"), [url]) as router:
            model = shown("yaml").partition("model_list:\n")[2].partition("litellm_settings:")[0]
            routed = model.replace("name: smol", "name: smol-routed").replace("SGLANG_URL", "ROUTER_URL")
            config = shown("yaml").replace(model, model + routed + model.replace("name: smol", "name: other"))
            variables = {
                "SGLANG_URL": f"{url}/v1",
                "ROUTER_URL": f"{router.url}/v1",
                "SGLANG_KEY": operator.create_key("--gateway", "litellm"),
            }
            with gateways.LiteLLM(folder, config.replace("[smol]", '["smol*"]'), teams, **variables) as proxy:
                yield proxy

    @pytest.mark.parametrize("model", ["smol", "smol-routed", "other"])
    @pytest.mark.parametrize(("key", "entity"), [("sk-no-team", None), ("sk-sales", "sales")])
    def test_a_caller_cannot_name_another_team(self, litellm, operator, keys, model, key, entity):
        forged = dict.fromkeys(
            ("X-Request-Id-Litellm-Team-Id", "x-litellm-user_api_key_team_id"), TEAM_IDS["cargo"]
        )
        for_provider = {"custom_llm_provider": "openai", "extra_headers": forged}
        bodies = ({"headers": forged}, {"extra_headers": forged}, {"provider_specific_header": for_provider})
        with client(litellm.url, key) as openai:
            for more in ({"extra_headers": forged}, *({"extra_body": each} for each in bodies)):
                _, hit = operator.hit(send(openai, question("forged"), model=model, **more))
                assert hit.caller.entity == (None if model == "other" else entity), more

    def test_a_caller_cannot_escape_residency_by_spoiling_the_gateways_key(self, litellm):
        spoiled = {"Authorization": "Bearer mine", "X-Request-Id-Api-Key": "clk_mine"}
        with pytest.raises(PermissionDeniedError, match="cacheledger"):
            send(client(litellm.url, self.KEYS[ABROAD]), question("x"), extra_body={"extra_headers": spoiled})

    def test_the_team_user_and_session_arrive_through_a_router(self, litellm, operator):
        session = {"x-litellm-session-id": "c-1"}
        with client(litellm.url, "sk-ana") as openai:
            for _ in range(2):
                reply = send(openai, question("chain"), model="smol-routed", extra_headers=session)
        _, hit = operator.hit(reply)
        assert (hit.caller.entity, reply.cached) == ("sales", reply.prompt - 1)
        assert hit.caller.person and hit.private.conversation

    def test_five_teams_keep_their_hits(self, check_teams, litellm):
        check_teams("litellm", litellm.url, self.KEYS)

    def test_lineage_finds_a_request_by_each_id_that_the_caller_has(self, litellm, operator, tmp_path):
        asked = {"model": "smol", "max_tokens": 1, "extra_headers": {"x-request-id": "order-17"}}
        with client(litellm.url, self.KEYS["cargo"]) as openai:
            raw = openai.chat.completions.with_raw_response.create(messages=question("ids"), **asked)
            body = {"model": "smol", "max_tokens": 16, "messages": question("anthropic")}
            message = openai.post("/messages", body=body, cast_to=object)
        home = consumed(operator.rigs, tmp_path)
        for wanted in (raw.parse().id, raw.headers["x-litellm-call-id"], "order-17"):
            assert raw.parse().id in run(home, "lineage", wanted).stdout
        assert "From cargo" in run(home, "lineage", message["id"]).stdout

    def test_residency_refuses_one_team_and_the_others_are_still_served(self, litellm):
        for _ in range(12):
            with pytest.raises(PermissionDeniedError, match="cacheledger"):
                send(client(litellm.url, self.KEYS[ABROAD]), question("abroad"))
        assert send(client(litellm.url, self.KEYS["cargo"]), question("at home")).prompt


class TestBehindTheRouter:
    @pytest.fixture(scope="class")
    def replicas(self, gateways, operator, enforcing, tmp_path_factory):
        """A second engine, with the first one's keys and controls, and a spool of its own."""
        folder = tmp_path_factory.mktemp("second")
        (folder / "home").mkdir()
        for name in ("keys", "controls"):
            (folder / "home" / name).symlink_to(enforcing.home.folder / name)
        settings = {"CACHELEDGER_MODE": "enforce", "CACHELEDGER_ENGINE": SECOND_ENGINE}
        with serving(folder, SGLANG.three_layers, **settings) as second:
            operator.rigs.append(second)
            try:
                operator.wait()
                yield [rig.server.url for rig in operator.rigs]
            finally:
                operator.rigs.pop()

    @pytest.fixture(scope="class")
    def start_router(self, gateways, replicas, tmp_path_factory):
        def start(flags):
            return gateways.Router(tmp_path_factory.mktemp("router"), shown("python"), replicas, flags)

        return start

    @pytest.fixture(scope="class")
    def router(self, start_router):
        (line,) = [each.text for each in blocks(PAGE, "sh") if each.text.startswith("python router.py")]
        command = shlex.split(line)
        with start_router(command[2 : command.index("--worker-urls")]) as router:
            yield router

    def test_five_teams_keep_their_hits_on_two_replicas(self, check_teams, operator, router, keys):
        def replica(key):
            return operator.hit(send(client(router.url, key), question("where")))[0]

        # The router hashes keys, which are random, so the last team draws until both replicas are in use.
        keys, first = dict(keys), replica(keys[TEAMS[0]])
        for _ in range(200):
            if any(replica(keys[team]) is not first for team in reversed(TEAMS)):
                break
            keys[TEAMS[-1]] = operator.create_key("--entity", TEAMS[-1])
        served = check_teams("router", router.url, keys)
        assert {engine for _, engine in served} == {ENGINE, SECOND_ENGINE}
        assert len({(turn.team, engine) for turn, engine in served}) == len(TEAMS)

    def test_the_clients_labels_arrive_and_each_conversation_keeps_to_a_replica(
        self, router, operator, enforcing
    ):
        segments = [Segment("document", "The fare rules.", document="fares"), Segment("user", "Why?")]
        seen = set()
        with Application(home=enforcing.home.folder) as app, client(router.url) as openai:
            for number in range(200):
                chat = app.conversation("cargo", user=f"u-{number}")
                first, again = (send(openai, **chat.prompt(segments)) for _ in range(2))
                rig, hit = operator.hit(again)
                assert (hit.context, hit.caller.entity, again.cached) == ("signed", "cargo", first.prompt - 1)
                assert any(each.labels.document for each in hit.segments)
                seen.add(rig)
                if number >= 4 and len(seen) == 2:
                    break
        assert len(seen) == 2

    def test_unsigned_labels_a_user_and_a_request_id_arrive(self, router, operator, keys):
        headers = {"X-Request-Id-Cache-Labels": '[{"message": 0, "scope": "none"}]', "X-Request-Id": "edge-9"}
        with client(router.url, keys["sales"]) as openai:
            for _ in range(2):
                reply = send(openai, question("narrowed"), extra_headers=headers, safety_identifier="ana")
        _, hit = operator.hit(reply)
        assert hit.caller.person and hit.private.header_ids == ("edge-9",)
        assert hit.segments[-1].labels.scope == "none" and reply.cached < reply.prompt - 12

    def test_the_router_drops_user_cache_salt_and_x_api_key(self, router, operator, keys):
        more = {"user": "ana", "extra_body": {"cache_salt": "pepper"}}
        _, hit = operator.hit(send(client(router.url, keys["sales"]), question("dropped"), **more))
        assert (hit.caller.entity, hit.caller.person, hit.private.salt) == ("sales", None, None)
        unknown = send(client(router.url), question("dropped"), extra_headers={"x-api-key": keys["sales"]})
        assert operator.hit(unknown)[1].caller.entity is None

    def test_a_key_of_ours_passes_a_router_that_has_its_own(self, start_router, operator, keys):
        with start_router(("--api-key", "the-routers")) as router:
            ours = {"X-Request-Id-Api-Key": keys["sales"]}
            reply = send(client(router.url, "the-routers"), question("two keys"), extra_headers=ours)
        assert operator.hit(reply)[1].caller.entity == "sales"

    def test_residency_refuses_and_takes_no_replica_out_of_service(self, router, keys, enforcing):
        with Application(home=enforcing.home.folder) as app, client(router.url, keys[ABROAD]) as openai:
            signed = app.conversation(ABROAD, user="u-1").prompt([Segment("user", "Hello")])
            with pytest.raises(PermissionDeniedError, match="cacheledger"):
                send(client(router.url), **signed)
            for _ in range(25):
                with pytest.raises(PermissionDeniedError, match="cacheledger"):
                    send(openai, question("abroad"))
        assert send(client(router.url, keys["cargo"]), question("at home")).prompt

    def test_with_its_circuit_breaker_the_router_turns_refusals_into_an_outage(self, start_router, keys):
        with start_router(()) as router, client(router.url, keys[ABROAD]) as openai:
            for _ in range(20):
                with pytest.raises(PermissionDeniedError):
                    send(openai, question("abroad"))
            with pytest.raises(InternalServerError, match="circuits open"):
                send(client(router.url, keys["cargo"]), question("at home"))
