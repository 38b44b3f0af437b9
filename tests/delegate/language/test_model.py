"""Tests `LanguageModel` on decoders whose next token is the sum of the tokens before it."""

import pytest

from support.bundles import bundle, continued, text_of, words
from support.decoders import CONTEXT, PREFILL, WINDOW
from support.processes import python
from support.running import plans
from tflite_gl import GLDelegate, LanguageModel
from tflite_gl.runner.runner import Runner

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4]
QUIET = "import warnings; warnings.simplefilter('ignore')\n"
KINDS = [
    (None, "cache"),
    ("float32", "cache"),
    ("bool", "cache"),
    ("bool", "ring"),
    ("float32", "recurrent"),
    ("float32", "padding-sensitive"),
    ("float32", "embedded"),
]


@pytest.mark.parametrize(("mask", "kind"), KINDS)
def test_prompts_of_any_length_one_after_another(load, mask, kind):
    model, window = load(mask, kind), WINDOW if kind == "ring" else CONTEXT
    for prompt in (PROMPT[:1], PROMPT[:7], PROMPT, PROMPT[:3], PROMPT[2:], PROMPT[2:13]):
        expected = text_of(continued(prompt, 6, window))
        assert words(model.generate(text_of(prompt), 6)) == expected


@pytest.mark.parametrize(
    ("kind", "prefills"), [("recurrent", 2), ("padding-sensitive", 1), ("cache", 2)]
)
def test_a_prompt_is_padded_only_where_that_is_harmless(load, runs, kind, prefills):
    model = load("float32", kind)
    model.warm_up()
    runs.clear()
    list(model.generate(text_of(PROMPT[: 2 * PREFILL]), 1))
    assert [name for name, _ in runs].count(f"prefill_{PREFILL}") == prefills


def test_a_recurrent_model_gets_a_pad_token_of_the_prompt_from_decode(load, runs):
    model = load("float32", "recurrent")
    model.warm_up()
    runs.clear()
    assert words(model.generate("one two three <end> four five six seven", 1)) == "six"
    assert [name for name, _ in runs] == [f"prefill_{PREFILL}", "decode"] * 2


@pytest.mark.parametrize("kind", ["cache", "recurrent"])
def test_a_later_turn_runs_only_its_own_tokens(load, kind):
    model = load("float32", kind)
    chat, first = model.chat(system="nine"), [2, 9, 2, 4, 5, 1]
    assert words(chat.send("four five", 3)) == text_of(continued(first, 3))
    second = [*first, *continued(first, 3), 2, 6, 1]
    assert words(chat.send("six", 3)) == text_of(continued(second, 3))
    assert model.speeds.prefilled_tokens == 3


def test_two_conversations_take_turns_in_the_middle_of_their_answers(load):
    model = load()
    answers = zip(model.chat().send("four", 5), model.chat().send("nine", 5), strict=True)
    expected = [text_of(continued([2, token, 1], 5)) for token in (4, 9)]
    assert list(map(words, zip(*answers, strict=True))) == expected


def test_greedy_decoding_reads_back_one_number(tmp_path):
    model = LanguageModel(bundle(tmp_path), delegate := GLDelegate())
    list(model.generate("one", 2))
    assert max((plan.waits, plan.bytes_down) for plan in plans(delegate) if plan) == (1, 16)


def test_a_text_past_the_context_is_an_error_that_changes_nothing(load):
    chat = load().chat()
    for length in (CONTEXT, 10**6):
        with pytest.raises(ValueError, match=f"context (holds|of) {CONTEXT}"):
            chat.send("one " * length)
    assert words(chat.send("four", 2)) == text_of(continued([2, 4, 1], 2))


def test_an_answer_that_fills_the_context_is_cut_off_with_a_warning(load):
    with pytest.warns(RuntimeWarning, match="is full"):
        assert words(answer := load().generate("one")) == text_of(continued([1]))
    assert answer.finish_reason == "context"


@pytest.mark.parametrize("kind", ["cache", "recurrent"])
def test_a_conversation_goes_on_after_ctrl_c_inside_a_run(load, kind, monkeypatch):
    chat, run = load("float32", kind).chat(), Runner.run
    answer = chat.send("four")
    assert next(answer) == "seven"

    def interrupted(*given, **keywords):
        run(*given, **keywords)
        raise KeyboardInterrupt

    monkeypatch.setattr(Runner, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(answer)
    monkeypatch.undo()
    assert words(chat.send("six", 3)) == text_of(continued([2, 4, 1, 7, 2, 6, 1], 3))


def test_start_and_stop_tokens(load):
    assert text_of(continued([5, 1], 4)) == "six one two four"
    start = {"start_token": {"token_str": "five"}}
    for stop in ({"token_str": "two four"}, {"token_ids": {"ids": [2, 4]}}, {"token_str": "two"}):
        model = load(stop_tokens=[stop], **start)
        assert words(model.generate("one")) == words(model.generate("five one")) == "six one"


def test_sampling_repeats_with_its_seed_and_keeps_the_cache(load):
    model = load(stop_tokens=[])
    greedy = words(model.generate("one two", 9))
    texts = [words(model.generate("one two", 9, temperature=5, seed=seed)) for seed in (1, 1, 2)]
    assert greedy != texts[0] == texts[1] != texts[2]
    assert words(model.generate("one two", 9, temperature=5, top_p=0.01)) == greedy
    assert words(model.generate("one two", 9)) == greedy


def test_with_a_warm_cache_a_chat_imports_no_compiler(tmp_path):
    script = f"""
        import sys, tflite_gl
        delegate = tflite_gl.GLDelegate(cache_dir={str(tmp_path / "cache")!r})
        model = tflite_gl.LanguageModel({str(bundle(tmp_path, kind="embedded"))!r}, delegate)
        print(model.chat().send("four five", 2).text)
        print(any(".passes" in name or ".visitors" in name for name in sys.modules))
    """
    answer = text_of(continued([2, 4, 5, 1], 2))
    assert [python(script, prelude=QUIET) for _ in range(2)] == [
        f"{answer}\nTrue\n",
        f"{answer}\nFalse\n",
    ]
