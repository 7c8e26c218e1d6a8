"""The part of the vllm benchmark that imports vLLM: its scheduler, in the worst case for the plugin.

Every request is cold, stores all its blocks, evicts as many, and ends at its first token. Hooks apply to
a whole process, so each mode has a process with a real engine core, and they take turns. No model runs.
"""

import multiprocessing
import os
import random
import sys
import time
from array import array
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import numpy
from vllm import EngineArgs, SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor
from vllm.v1.outputs import ModelRunnerOutput

from benchmarks.chats import Chats
from tests.support.vllm import BLOCK_SIZE, MODEL
from vllm_hooks import plugin
from vllm_hooks.hints import attach_params

MODES = ("observe", "enforce")
TOKENS, WARM_UP = 4096, 20
BLOCKS = 4 * TOKENS // BLOCK_SIZE + 1


def build_core(mode: str | None) -> EngineCore:
    """vLLM loads the plugin by its entry point, and the plugin starts its tracker."""
    if mode:
        os.environ["CACHELEDGER_MODE"] = mode
    else:
        del os.environ["CACHELEDGER_ENGINE"]
    config = EngineArgs(
        str(MODEL),
        load_format="dummy",
        enforce_eager=True,
        max_num_batched_tokens=2 * TOKENS,
        block_size=BLOCK_SIZE,
        kv_cache_memory_bytes=400_000_000,
        num_gpu_blocks_override=BLOCKS,
        async_scheduling=True,
    ).create_engine_config()
    core = EngineCore(config, Executor.get_class(config), True)
    assert plugin.installed_mode == mode, "run `make vllm-install` again"
    return core


def serve(core: EngineCore, name: str, tokens: list[int], params: dict[str, Any]) -> tuple[float, float]:
    """Returns the processor microseconds of hashing and building the request, and of all that follows."""
    ids, sampling = numpy.array(tokens, numpy.int32), SamplingParams(max_tokens=1)
    received = EngineCoreRequest(name, ids, None, sampling, None, time.time(), None, None, None)
    if params:
        attach_params(received, params)
    output, scheduler = ModelRunnerOutput([name], [[100]]), core.scheduler
    began = time.thread_time()
    request, _ = core.preprocess_add_request(received)
    hashed = time.thread_time()
    scheduler.add_request(request)
    step = scheduler.schedule()
    scheduler.update_from_output(step, output)
    ended = time.thread_time()
    assert step.total_num_scheduled_tokens == len(tokens) and request.is_finished()
    return (hashed - began) * 1e6, (ended - hashed) * 1e6


def serve_turns(mode: str | None, turns: Connection) -> None:
    core = build_core(mode)
    turns.send("ready")
    while request := turns.recv():
        turns.send(serve(core, *request))
    core.shutdown()


def start(mode: str | None) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve_turns, args=(mode, theirs), daemon=True).start()
    theirs.close()
    ours.recv()
    return ours


def main(requests: int) -> None:
    cores = {mode: start(mode) for mode in (None, *MODES)}
    chats, rng = Chats(), random.Random(1)
    annotators = {"observe": chats.observer, "enforce": chats.enforcer}
    times: dict[str | None, list[tuple[float, float]]] = {mode: [] for mode in cores}
    for number in range(requests):
        tokens = chats.tokenise(messages := chats.generate())
        metadata = {mode: chats.annotate(annotators[mode], messages, array("q", tokens)) for mode in MODES}
        assert abs(len(tokens) - TOKENS) < BLOCK_SIZE and len(metadata["enforce"].forks) == 2
        for mode in rng.sample(list(cores), len(cores)):
            cores[mode].send((f"generated-{number}", tokens, metadata[mode].to_params() if mode else {}))
            times[mode].append(cores[mode].recv())
            time.sleep(0.005)  # The tracker finishes its share, and leaves the next turn a core.
    for core in cores.values():
        core.send(None)
    for process in multiprocessing.active_children():
        process.join()
    for title, part in (("with hashing", sum), ("without hashing", lambda each: each[1])):
        took_us = {mode: median(map(part, each[WARM_UP:])) for mode, each in times.items()}
        print(f"scheduler, {title}: no plugin {took_us[None]:.0f} us")
        for mode in MODES:
            ratio = took_us[mode] / took_us[None]
            print(f"  {mode}: {took_us[mode]:.0f} us, {ratio:.2f}x (target: at most 1.5x)")


if __name__ == "__main__":
    main(int(sys.argv[1]))
