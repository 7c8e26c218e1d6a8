"""Text that is not in a body's messages must not be taken for the chat template's, which is public."""

import pytest

from cacheledger.engine.frontend.annotator import HttpCall
from vllm_hooks.frontend.bodies import is_only_messages, names_media

MESSAGES = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.mark.parametrize(
    ("route", "more", "expected"),
    [
        ("/v1/chat/completions", {}, True),
        ("/v1/embeddings", {}, True),
        ("/v1/embeddings", {"input": "private"}, False),
        ("/v1/chat/completions", {"documents": [{"text": "private"}]}, False),
        ("/v1/chat/completions", {"kv_transfer_params": {"prompt_token_ids": [1]}}, False),
        ("/v1/responses", {"previous_input_messages": [{}]}, False),
        ("/v1/chat/completions/batch", {}, False),
        ("/inference/v1/generate", {}, False),
    ],
)
def test_only_a_prompt_of_messages_alone_is_split_by_them(route, more, expected):
    assert is_only_messages(HttpCall(0, route, MESSAGES | more)) == expected


@pytest.mark.parametrize("route", ["/v1/completions", "/generate"])
def test_stray_messages_beside_a_raw_prompt_are_ignored_on_any_engine(route):
    assert not HttpCall(0, route, MESSAGES).conversational


@pytest.mark.parametrize(("uuid", "named"), [(None, False), ("", True), (0, True), ("a", True)])
def test_any_media_uuid_counts(uuid, named):
    body = {"messages": [{"content": [{"type": "image_url", "uuid": uuid}]}], "tools": [{"uuid": "a field"}]}
    assert names_media(HttpCall(0, "/v1/chat/completions", body)) == named
