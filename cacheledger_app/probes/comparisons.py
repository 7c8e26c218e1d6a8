"""Sends the same prompts cold and warm, or before and after a disturbance, and compares the answers."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from cacheledger.core.context import Context
from cacheledger.core.probes import ProbeArm, ProbeCheck
from cacheledger_app.probes.canaries import NO_HIT_ADVICE, WARMING_TRIES
from cacheledger_app.probes.engine_client import Completion, EngineClient
from cacheledger_app.probes.prompts import ProbePrompt, random_id

CHAOS_CHECKS = ("rotation_ends_reuse", "cache_recovers", "answers_survive_rotation", "answers_survive_drop")


class Comparison(NamedTuple):
    """How prompts are sent and judged. A new salt is a new reuse key, for this caller alone."""

    engine: EngineClient
    who: Context
    prompts: Sequence[ProbePrompt]
    output_tokens: int
    min_agreement: float

    def ask(self, prompt: ProbePrompt, salt: str) -> Completion:
        return self.engine.ask(
            self.who, prompt.messages, output_tokens=self.output_tokens, salt=salt, tools=prompt.tools
        )

    def warmed(self, prompt: ProbePrompt, salt: str) -> Completion | None:
        """Of a prompt that was sent before. Each try may reach another replica."""
        answers = (self.ask(prompt, salt) for _ in range(WARMING_TRIES))
        return next((each for each in answers if each.cached and 2 * each.cached >= each.prompt_tokens), None)

    def agreement(self, name: str, agreed: Sequence[bool | None], why_not: str) -> ProbeCheck:
        """None is a prompt that shows nothing. The result stands only if it holds however those fell."""
        same, unknown = agreed.count(True), agreed.count(None)
        seen = f"{same} of {len(agreed)} agreed." + (f" For {unknown}, {why_not}." if unknown else "")
        if same and same / len(agreed) >= self.min_agreement:
            return ProbeCheck(name, "passed", seen)
        may_pass = same + unknown and (same + unknown) / len(agreed) >= self.min_agreement
        return ProbeCheck(name, "not_checked" if may_pass else "failed", seen)

    def same(
        self, prompt: ProbePrompt, cold: Completion, warm: Completion, part: Callable[[Completion], object]
    ) -> bool | None:
        """A difference is put down to the cache only if a second cold answer repeats the first."""
        if part(cold) == part(warm):
            return True
        return False if part(self.ask(prompt, random_id())) == part(cold) else None


def ab_check_names(prompts: Sequence[ProbePrompt]) -> tuple[str, ...]:
    return ("warm_hit", "outputs_agree", *(["tool_calls_agree"] if any(p.tools for p in prompts) else []))


def compare_cold_and_warm(trial: Comparison) -> Iterator[ProbeCheck | ProbeArm]:
    pairs = []
    for prompt in trial.prompts:
        salt = random_id()
        cold, warm = trial.ask(prompt, salt), trial.warmed(prompt, salt)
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
    unsteady = "two cold answers differed too"
    yield trial.agreement("outputs_agree", [trial.same(*pair, _whole_output) for pair in pairs], unsteady)
    called = [(prompt, cold, warm) for prompt, cold, warm in pairs if cold.tool_calls or warm.tool_calls]
    if called:
        yield trial.agreement(
            "tool_calls_agree", [trial.same(*pair, _tool_calls) for pair in called], unsteady
        )
    elif any(prompt.tools for prompt in trial.prompts):
        yield ProbeCheck(
            "tool_calls_agree", "not_checked", "No answer called a tool; see --tool-call-parser."
        )


def run_chaos(trial: Comparison) -> Iterator[ProbeCheck]:
    carried, recovered, steady, survived = 0, 0, [], []
    for prompt in trial.prompts:
        old, new = random_id(), random_id()
        trial.ask(prompt, old)
        if (before := trial.warmed(prompt, old)) is None:
            yield ProbeCheck(
                "rotation_ends_reuse", "not_checked", f"Nothing was cached to begin with: {NO_HIT_ADVICE}."
            )
            return
        rotated = trial.ask(prompt, new)
        carried += rotated.cached
        recovered += trial.warmed(prompt, new) is not None
        steady.append(trial.same(prompt, rotated, before, _whole_output))
        if prompt.low_importance:
            survived.append(_survives_drop(trial, prompt, rotated, new))
    seen = f"{carried:,} tokens were reused across the rotation."
    yield ProbeCheck("rotation_ends_reuse", "failed" if carried else "passed", seen)
    seen = f"{recovered} of {len(steady)} were warm again under the new key."
    yield ProbeCheck("cache_recovers", "passed" if recovered == len(steady) else "failed", seen)
    yield trial.agreement("answers_survive_rotation", steady, "two cold answers differed too")
    if survived:
        yield trial.agreement("answers_survive_drop", survived, "the whole prompt's answer was wrong too")
    else:
        yield ProbeCheck("answers_survive_drop", "not_checked", "No prompt names a low_importance message.")


def _survives_drop(trial: Comparison, prompt: ProbePrompt, whole: Completion, salt: str) -> bool | None:
    dropped = set(prompt.low_importance)
    rest = [message for index, message in enumerate(prompt.messages) if index not in dropped]
    answer = trial.ask(ProbePrompt(rest, prompt.tools), salt)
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
