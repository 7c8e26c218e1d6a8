"""The A/B and chaos probes, which compare answers cold and warm, or before and after a disturbance."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from cacheledger.core.context import Context
from cacheledger.core.errors import BadInput
from cacheledger.core.probes import ProbeArm, ProbeCheck
from cacheledger_app.probes.canaries import NO_HIT_ADVICE, WARMING_TRIES
from cacheledger_app.probes.engine_client import Completion, EngineClient
from cacheledger_app.probes.probe import Probe
from cacheledger_app.probes.prompts import ProbePrompt, new_caller, random_id

AB_CHECKS = ("warm_hit", "outputs_agree")
CHAOS_CHECKS = ("rotation_ends_reuse", "cache_recovers", "answers_survive_rotation", "answers_survive_drop")


class Comparison(NamedTuple):
    """Sends prompts and compares their answers. A new salt gives this caller alone a new reuse key."""

    engine: EngineClient
    caller: Context
    prompts: Sequence[ProbePrompt]
    output_tokens: int
    min_agreement: float

    def ask(self, prompt: ProbePrompt, salt: str) -> Completion:
        return self.engine.ask(
            self.caller, prompt.messages, output_tokens=self.output_tokens, salt=salt, tools=prompt.tools
        )

    def ask_until_warm(self, prompt: ProbePrompt, salt: str) -> Completion | None:
        """Repeats a prompt until at least half of it is cached. Each try may reach another replica."""
        answers = (self.ask(prompt, salt) for _ in range(WARMING_TRIES))
        return next((each for each in answers if each.cached and 2 * each.cached >= each.prompt_tokens), None)

    def check_agreement(self, name: str, agreed: Sequence[bool | None], why_not: str) -> ProbeCheck:
        """Judges the fraction of prompts whose answers agreed.

        None stands for an inconclusive prompt. The check passes or fails only if it would do so whichever way
        those had gone.
        """
        same, unknown = agreed.count(True), agreed.count(None)
        seen = f"{same} of {len(agreed)} agreed." + (f" For {unknown}, {why_not}." if unknown else "")
        if same and same / len(agreed) >= self.min_agreement:
            return ProbeCheck(name, "passed", seen)
        may_pass = same + unknown and (same + unknown) / len(agreed) >= self.min_agreement
        return ProbeCheck(name, "not_checked" if may_pass else "failed", seen)

    def answers_agree(
        self, prompt: ProbePrompt, cold: Completion, warm: Completion, part: Callable[[Completion], object]
    ) -> bool | None:
        """Returns None if they differ, but a second cold answer differs too, so the cache may not be why."""
        if part(cold) == part(warm):
            return True
        return False if part(self.ask(prompt, random_id())) == part(cold) else None


def comparison_probe(
    name: Literal["ab", "chaos"],
    tenant: str,
    prompts: Sequence[ProbePrompt],
    output_tokens: int,
    min_agreement: float,
) -> Probe:
    if not 0 < min_agreement <= 1:
        raise BadInput("--min-agreement must be above 0 and at most 1, such as 0.9")

    def run(engine: EngineClient) -> Iterator[ProbeCheck | ProbeArm]:
        comparison = Comparison(engine, new_caller(tenant), prompts, output_tokens, min_agreement)
        return run_chaos(comparison) if name == "chaos" else compare_cold_and_warm(comparison)

    check_names = list(CHAOS_CHECKS if name == "chaos" else AB_CHECKS)
    if name == "ab" and any(prompt.tools for prompt in prompts):
        check_names.append("tool_calls_agree")
    return Probe(name, [tenant], check_names, run)


def compare_cold_and_warm(comparison: Comparison) -> Iterator[ProbeCheck | ProbeArm]:
    pairs = []
    for prompt in comparison.prompts:
        salt = random_id()
        cold, warm = comparison.ask(prompt, salt), comparison.ask_until_warm(prompt, salt)
        if cold.cached:
            yield ProbeCheck(
                "warm_hit", "not_checked", "The engine ignored cache_salt, so no request was cold."
            )
            return
        if warm is None:
            yield ProbeCheck("warm_hit", "failed", f"A repeated prompt was not served warm: {NO_HIT_ADVICE}.")
            return
        pairs.append((prompt, cold, warm))
    yield ProbeCheck("warm_hit", "passed", f"Each of {len(pairs)} was served cold, and then warm.")
    yield _summarise_arm("cold", [cold for _, cold, _ in pairs])
    yield _summarise_arm("warm", [warm for _, _, warm in pairs])
    inconclusive = "two cold answers differed too"
    yield comparison.check_agreement(
        "outputs_agree", [comparison.answers_agree(*pair, _whole_output) for pair in pairs], inconclusive
    )
    called = [(prompt, cold, warm) for prompt, cold, warm in pairs if cold.tool_calls or warm.tool_calls]
    if called:
        yield comparison.check_agreement(
            "tool_calls_agree",
            [comparison.answers_agree(*pair, _tool_calls) for pair in called],
            inconclusive,
        )
    elif any(prompt.tools for prompt in comparison.prompts):
        yield ProbeCheck(
            "tool_calls_agree", "not_checked", "No answer called a tool; see --tool-call-parser."
        )


def run_chaos(comparison: Comparison) -> Iterator[ProbeCheck]:
    reused_tokens, recovered, rotation_agreed, drop_agreed = 0, 0, [], []
    for prompt in comparison.prompts:
        old, new = random_id(), random_id()
        comparison.ask(prompt, old)
        if (before := comparison.ask_until_warm(prompt, old)) is None:
            yield ProbeCheck(
                "rotation_ends_reuse", "not_checked", f"Nothing was cached to begin with: {NO_HIT_ADVICE}."
            )
            return
        rotated = comparison.ask(prompt, new)
        reused_tokens += rotated.cached
        recovered += comparison.ask_until_warm(prompt, new) is not None
        rotation_agreed.append(comparison.answers_agree(prompt, rotated, before, _whole_output))
        if prompt.low_importance:
            drop_agreed.append(_survives_drop(comparison, prompt, rotated, new))
    seen = f"{reused_tokens:,} tokens were reused across the rotation."
    yield ProbeCheck("rotation_ends_reuse", "failed" if reused_tokens else "passed", seen)
    seen = f"{recovered} of {len(rotation_agreed)} were warm again under the new key."
    yield ProbeCheck("cache_recovers", "passed" if recovered == len(rotation_agreed) else "failed", seen)
    yield comparison.check_agreement(
        "answers_survive_rotation", rotation_agreed, "two cold answers differed too"
    )
    if drop_agreed:
        yield comparison.check_agreement(
            "answers_survive_drop", drop_agreed, "the whole prompt's answer was wrong too"
        )
    else:
        yield ProbeCheck("answers_survive_drop", "not_checked", "No prompt names a low_importance message.")


def _survives_drop(comparison: Comparison, prompt: ProbePrompt, whole: Completion, salt: str) -> bool | None:
    dropped = set(prompt.low_importance)
    rest = [message for index, message in enumerate(prompt.messages) if index not in dropped]
    answer = comparison.ask(ProbePrompt(rest, prompt.tools), salt)
    if prompt.expect is None:
        return _whole_output(answer) == _whole_output(whole)
    if _contains(answer, prompt.expect):
        return True
    return False if _contains(whole, prompt.expect) else None


def _contains(answer: Completion, expected: str) -> bool:
    texts = (answer.text, *(part for call in answer.tool_calls for part in call))
    return any(expected.casefold() in text.casefold() for text in texts)


def _whole_output(answer: Completion) -> object:
    return answer.text, answer.tool_calls


def _tool_calls(answer: Completion) -> object:
    return answer.tool_calls


def _summarise_arm(name: Literal["cold", "warm"], answers: Sequence[Completion]) -> ProbeArm:
    return ProbeArm(
        name,
        len(answers),
        sum(each.prompt_tokens for each in answers),
        sum(each.cached for each in answers),
        sum(each.output_tokens for each in answers),
        sum(len(each.tool_calls) for each in answers),
        round(median(each.latency_ms for each in answers)),
    )
