"""All that the suite knows about each engine. Every count that a driver returns is the server's own."""

import json
import os

from tests.support import sglang, vllm

CHAT_ROUTES = ("/v1/chat/completions", "/v1/responses", "/v1/messages")


def cached(usage):
    return (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)


def counter(server, name):
    """The sum of one of the server's own Prometheus counters."""
    with server.open("/metrics") as response:
        lines = response.read().decode().splitlines()
    return int(sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name + "{")))


class SGLangDriver:
    name = "sglang"
    installation = sglang
    """The module with `installed()` and `HOW_TO_GET`."""
    page_size = 1
    """A hit is rounded down to a multiple of this."""
    routes = ("/generate", "/v1/completions", *CHAT_ROUTES)

    three_layers = ("--json-model-override-args", json.dumps({"num_hidden_layers": 3}))
    """The flags for a model that is ten times as fast, and writes nonsense."""
    observing_flags = (
        "--max-total-tokens",
        "1024",
        "--context-length",
        "1024",
        "--chunked-prefill-size",
        "384",
    )
    """A cache of 1,024 tokens, prefill in chunks of at most 384, and requests that may be preempted."""
    observing_variables = {"SGLANG_TEST_RETRACT": 1}  # noqa: RUF012
    enforcing_flags = (
        *("--chunked-prefill-size", "128", "--schedule-policy", "lpm"),
        *("--admin-api-key", sglang.ADMIN_KEY, "--enable-metrics"),
    )
    """A cache of at least 4,096 tokens, and prefill in chunks of 128."""
    enforcing_variables = sglang.SPAWNING
    embedding_flags = ("--is-embedding", "--enable-metrics")

    def server(self, folder, flags=(), **variables):
        """An `EngineServer`, which serves the model as `smol` once it is entered, and has `flush_cache`."""
        return sglang.SGLang(folder, flags, **variables)

    def server_without_plugin(self, folder):
        return self.server(folder)

    def generate(self, server, prompt, headers, new_tokens, **body):
        """Greedy, from text or token ids. Returns `id`, `prompt_tokens`, `cached_tokens`, `output_ids`."""
        body |= {"text" if isinstance(prompt, str) else "input_ids": prompt}
        sampling = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
        answer = server.post("/generate", {"sampling_params": sampling, **body}, headers)
        return answer["meta_info"] | {"output_ids": answer["output_ids"]}

    def cached_so_far(self, server):
        """For embeddings, whose responses give no count."""
        return counter(server, "sglang:cached_tokens_total")

    def preemptions_so_far(self, server):
        return server.log.read_text().count("#retracted_reqs")

    def error_message(self, route, status, answer):
        """Checks that an error of an OpenAI route has the engine's usual form."""
        if route in ("/v1/completions", "/v1/chat/completions", "/v1/embeddings"):
            assert (answer["object"], answer["code"]) == ("error", status)
            return answer["message"]
        return answer["error"]["message"]


class VLLMDriver:
    name = "vllm"
    installation = vllm
    page_size = vllm.BLOCK_SIZE
    routes = ("/v1/completions", *CHAT_ROUTES)

    three_layers = ("--hf-overrides", json.dumps({"num_hidden_layers": 3}), "--load-format", "dummy")
    observing_flags = (
        *("--num-gpu-blocks-override", "65", "--max-model-len", "1024", "--max-num-batched-tokens", "128"),
        *vllm.ASYNC_SCHEDULER,
    )
    observing_variables = {"TORCHDYNAMO_DISABLE": 1}  # noqa: RUF012
    """vLLM would compile a kernel at the first request for log probabilities."""
    KV_EVENTS = "kv-events"
    """The socket, in the enforcing server's working directory, on which its operator publishes KV events."""
    enforcing_flags = (
        *("--max-num-batched-tokens", "128", *vllm.ASYNC_SCHEDULER),
        *("--middleware", "vllm_hooks.required.RequirePlugin"),
        *(
            "--kv-events-config",
            json.dumps({"enable_kv_cache_events": True, "endpoint": f"ipc://{KV_EVENTS}"}),
        ),
    )
    enforcing_variables = {}  # noqa: RUF012
    embedding_flags = vllm.EMBEDDINGS

    def server(self, folder, flags=(), **variables):
        path = (variables.pop("PYTHONPATH", sglang.CHECKOUT), sglang.CHECKOUT, sglang.QUICK_STARTS)
        return vllm.VLLM(folder, flags, PYTHONPATH=os.pathsep.join(map(str, path)), **variables)

    def server_without_plugin(self, folder, flags=()):
        """The plugin is set to enforce but fails to import, so vLLM logs that and serves without it."""
        (package := folder / "broken" / "vllm_hooks").mkdir(parents=True)
        (package / "__init__.py").write_text(f"__path__.append({str(sglang.CHECKOUT / 'vllm_hooks')!r})\n")
        (package / "plugin.py").write_text("import a_missing_dependency\n")
        settings = {"CACHELEDGER_HOME": folder, "CACHELEDGER_ENGINE": "test", "CACHELEDGER_MODE": "enforce"}
        return self.server(folder, flags, PYTHONPATH=package.parent, **settings)

    def generate(self, server, prompt, headers, new_tokens, **body):
        sampling = {"temperature": 0, "max_tokens": max(new_tokens, 1), "ignore_eos": True}
        sent = {"model": "smol", "prompt": prompt, "return_token_ids": True, **sampling, **body}
        answer = server.post("/v1/completions", sent, headers)
        return {
            "id": answer["id"],
            "prompt_tokens": answer["usage"]["prompt_tokens"],
            "cached_tokens": cached(answer["usage"]),
            "output_ids": answer["choices"][0]["token_ids"],
        }

    def cached_so_far(self, server):
        return counter(server, "vllm:prompt_tokens_cached_total")

    def preemptions_so_far(self, server):
        return counter(server, "vllm:num_preemptions_total")

    def error_message(self, route, status, answer):
        assert answer["error"]["code"] == status
        return answer["error"]["message"]


SGLANG, VLLM = ENGINES = SGLangDriver(), VLLMDriver()
