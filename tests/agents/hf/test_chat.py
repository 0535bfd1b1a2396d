"""The limits of an `hf:` reply."""

import pytest

from tests.agents.hf.scripted import ScriptedSampler, build_scripted_model, build_tokenizer
from timed_envs import VirtualClock
from timed_envs.agents import LanguageAgent, play_episode
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.measures import measure
from timed_envs.wrappers import apply_condition
from timed_envs.wrappers.testing import ScriptedTask


def send_scripted(template, text, **sampling):
    sampler = ScriptedSampler(build_tokenizer(template), [text] * 2)
    chat = build_scripted_model(sampler, **sampling).chat(Prompt("Be brief."), 0)
    sampler.begin_reply()
    return chat.send("First?"), chat, sampler


def test_thinking_has_its_own_allowance_and_the_answer_keeps_the_tasks_limit():
    reply, _, _ = send_scripted("qwen3", f"<think>{'x' * 3000}</think>{'y' * 300}", thinking=True)
    assert (reply.details.reasoning_tokens, reply.text, reply.details.cut_off) == (
        3002,
        "y" * 256,
        True,
    )
    assert (
        send_scripted("qwen3", f"<think>{'x' * 3000}", thinking_tokens=0)[0].generated_tokens == 256
    )


def test_thinking_that_was_cut_off_is_closed_before_the_next_message():
    text = "Maybe I should start again.\nACTION: rm submission.csv\nNo, that would lose"
    reply, chat, sampler = send_scripted("qwen3_5_think", text, thinking=True, max_tokens=len(text))
    assert (reply.text, reply.details.reasoning) == ("", text)
    chat.send("Second?")
    assert "would lose\n</think>\n\n<|im_end|>\n<|im_start|>user" in sampler.tokenizer.decode(
        chat.context.ids
    )


def test_a_stop_text_ends_the_answer_at_once_and_is_ignored_in_the_thinking():
    text = "<think>END?</think>ACTION: wait\nEND"
    reply, _, _ = send_scripted("qwen3", text, stop=("END",))
    assert (reply.text, reply.details.cut_off) == ("ACTION: wait\n", False)
    assert reply.generated_tokens == 2 + len("END?ACTION: wait\nEND")


def test_settings_that_the_template_has_no_use_for_are_refused():
    _, chat, sampler = send_scripted("gptoss", "", extra={"reasoning_effort": "low"}, max_tokens=1)
    assert "Reasoning: low" in sampler.tokenizer.decode(chat.context.ids)
    with pytest.raises(ValueError, match="has reasoning_effort, but the chat template"):
        send_scripted("llama3", "", extra={"reasoning_effort": "low"})
    with pytest.raises(ValueError, match="thinking is set, but the chat template"):
        send_scripted("llama3", "", thinking=True)


def test_history_turns_drops_the_oldest_turns():
    sampler = ScriptedSampler(build_tokenizer("qwen2"), [f"A{n}<|im_end|>" for n in range(4)])
    chat = build_scripted_model(sampler).chat(Prompt("Be brief."), 0)
    for index in range(4):
        sampler.begin_reply()
        chat.send(f"Q{index}", history_turns=1)
    roles, texts = ["system", *["user", "assistant"] * 2], ["Be brief.", "Q2", "A2", "Q3", "A3"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    expected = sampler.tokenizer.apply_chat_template(messages, tokenize=False)
    assert sampler.tokenizer.decode(chat.context.ids) == expected.rstrip()


FAMILIES = {  # what opens the thinking, what precedes the answer, and what ends the turn
    "qwen3": ("<think>", "</think>\n\n", "<|im_end|>"),
    "qwen3_5_think": ("", "</think>\n\n", "<|im_end|>"),
    "gptoss": ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>", "<|return|>"),
}


@pytest.mark.parametrize("template", FAMILIES)
@pytest.mark.parametrize("is_real", [False, True])
def test_thinking_is_closed_in_time_and_the_inserted_tokens_have_no_logprob(template, is_real):
    tokenizer, (opener, closer, end) = build_tokenizer(template), FAMILIES[template]
    pending, commands = [], iter(["gain 5", "quit"])

    def think_until_closed(ids):
        if not pending:
            tail = tokenizer.decode(ids[-30:])
            text = opener if opener and tail.rstrip().endswith("assistant") else "x"
            text = f"ACTION: {next(commands)}{end}" if tail.endswith(closer) else text
            pending.extend(tokenizer.encode(text, add_special_tokens=False))
        return pending.pop(0)

    sampler = ScriptedSampler(tokenizer, get_next_id=think_until_closed, delay=0.005 * is_real)
    agent = LanguageAgent(build_scripted_model(sampler, thinking=True))
    clock = None if is_real else VirtualClock(0.1, per_generated_token=0.005)
    env = apply_condition(ScriptedTask(budget=3, clock=clock), "thinking-timeout")
    episode = play_episode(env, agent, 0)
    assert (episode.end_reason, episode.score, measure(episode).on_budget) == ("quit", 5, True)
    assert episode.turns[0].reasoning.startswith("xxx")
    assert all(turn.inserted_text.endswith(closer) for turn in episode.turns)
    ids = agent.chat.context.ids
    assert closer.strip() not in tokenizer.decode(
        [ids[position] for position in agent.chat.logprobs]
    )
