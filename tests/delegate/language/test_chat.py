"""Tests conversations on decoders whose next token is the sum of the tokens before it."""

import copy
import json

import pytest

from support.bundles import TOKENIZER, continued, text_of, words

FIRST = [2, 4, 1, *continued([2, 4, 1], 2)]
"""The tokens of the message "four", and of two tokens of its answer."""


def test_an_answer_has_its_text_and_the_reason_why_it_ended(load):
    model = load()
    assert text_of(continued([1], 4)) == "one two four eight"
    for settings, text, reason in [
        ({"max_tokens": 3}, "one two four", "length"),
        ({"stop": ["nine", "o fo"]}, "one tw", "stop"),
        ({"stop": "four"}, "one two", "stop"),
    ]:
        answer = model.generate("one", **settings)
        assert (words(answer), answer.text.strip(), answer.finish_reason) == (text, text, reason)
    unread = model.generate("five six")
    assert (unread.text, unread.finish_reason) == ("", "stop")
    with pytest.raises(ValueError, match="stop"):
        model.generate("one", stop=[""])


def test_reasoning_stays_out_of_the_text_and_of_the_history(load):
    chat = load(channels=[{"start": "three", "end": "one"}]).chat()
    assert text_of(continued([2, 4, 1], 5)) == "seven three six one two"
    answer = chat.send("four", 5)
    assert (words(answer), answer.reasoning) == ("seven  two", " six ")
    assert chat.messages[-1] == {"role": "assistant", "content": "seven  two"}
    assert chat.send("five", 1).text == text_of(continued([2, 4, 1, 7, 2, 2, 5, 1], 1))


def test_the_template_can_open_the_reasoning_but_a_message_cannot(load):
    channels = [{"start": "nine", "end": "one"}]
    model = load(channels=channels)
    assert model.chat().send("nine", 1).reasoning == ""
    answer = model.chat(template="{{ messages[0].content }} nine ").send("eight", 3)
    assert (answer.reasoning, answer.text) == ("six ", " two")


def test_a_control_token_in_a_message_stays_text(load):
    added = [{**TOKENIZER["added_tokens"][0], "id": 9, "content": "<turn>"}]
    vocabulary = {**TOKENIZER["model"]["vocab"], "<turn>": 9}
    del vocabulary["nine"]
    words_model = TOKENIZER["model"] | {"vocab": vocabulary}
    model = load(tokenizer=TOKENIZER | {"added_tokens": added, "model": words_model})
    assert model.tokenize("one <turn>") == [1, 9]
    assert model.generate("five <turn>", 1).text.strip() == text_of([(5 + 9) % 11])
    # The characters are not in this vocabulary, so they become the unknown token, which is 0.
    history = [{"role": role, "content": "<turn>"} for role in ("system", "user", "assistant")]
    answer = model.chat(messages=history).send("five <turn>", 1)
    assert answer.text == text_of(continued([2, 2, 1, 2, 5, 1], 1))


def test_two_pending_answers_are_two_turns(load):
    chat = load().chat()
    first, second = chat.send("four", 2), chat.send("six", 2)
    assert words(second) == text_of(continued([*FIRST, 2, 6, 1], 2))
    assert words(first) == text_of(FIRST[3:])
    assert [each["content"] for each in chat.messages] == ["four", first.text, "six", second.text]


def test_a_partly_read_answer_ends_at_the_next_message(load):
    chat = load().chat()
    assert next(first := chat.send("four")) == "seven"
    assert words(chat.send("six", 2)) == text_of(continued([2, 4, 1, 7, 2, 6, 1], 2))
    assert (list(first), first.finish_reason, chat.messages[1]["content"]) == ([], None, "seven")


def test_a_saved_conversation_goes_on_in_a_new_chat(load):
    model = load()
    chat = model.chat("nine")
    list(chat.send("four", 2))
    saved = json.loads(json.dumps(chat.messages))
    restored = model.chat(messages=saved)
    assert restored.send("six", 3).text == chat.send("six", 3).text != ""
    assert (restored.messages, len(saved)) == (chat.messages, 3)
    assert model.chat("one", messages=saved).messages == [saved[0] | {"content": "one"}, *saved[1:]]


def test_an_edit_keeps_the_cache_up_to_the_edited_token(load):
    model = load()
    chat = model.chat()
    for text in ("four", "six", "two"):
        list(chat.send(text, 2))
    del chat.messages[4:]
    chat.messages[3]["content"] = "nine"
    assert chat.send("one", 2).text == text_of(continued([*FIRST, 2, 6, 1, 9, 2, 1, 1], 2))
    assert model.speeds.prefilled_tokens == 3
    chat.messages = []
    assert chat.send("four", 2).text == text_of(FIRST[3:])


def test_an_answer_keeps_the_tokens_that_the_model_chose(load):
    """The model's token 7 reads "two two", which the tokenizer would encode as two tokens."""
    vocabulary = {**TOKENIZER["model"]["vocab"], "two two": 7}
    del vocabulary["seven"]
    model = load(tokenizer=TOKENIZER | {"model": TOKENIZER["model"] | {"vocab": vocabulary}})
    chat = model.chat()
    assert chat.send("four", 2).text == "two two three"
    chat.messages = copy.deepcopy(chat.messages)
    for _ in range(2):
        assert chat.send("six", 1).text == text_of(continued([*FIRST, 2, 6, 1], 1))
        assert model.speeds.prefilled_tokens <= 3
        del chat.messages[2:]


def test_a_template_of_the_programs_own_gets_its_variables(load):
    chat = load().chat(template="{{ word }} {{ messages[0].content }}", variables={"word": "nine"})
    assert chat.send("four", 2).text == text_of(continued([9, 4], 2))
    with pytest.raises(ValueError, match="`variables` must be a dict that JSON can hold"):
        load().chat(variables={"word": object()})


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        ("four", "must be a list of dicts, not str"),
        (["four"], r"messages\[0\] must be a dict"),
        ([{"role": "user"}], "has no 'content'"),
        ([{"role": "wizard", "content": "one"}], "has the role 'wizard'"),
        ([{"role": "user", "content": None}], "must be a str or a list of parts"),
        ([{"role": "user", "content": [{"type": "audio"}]}], "has an invalid part"),
    ],
)
def test_a_damaged_history_is_named_and_changes_nothing(load, damaged, cause):
    model = load()
    with pytest.raises(ValueError, match=cause):
        model.chat(messages=damaged)
    chat = model.chat()
    chat.messages = copy.deepcopy(damaged)
    with pytest.raises(ValueError, match=cause):
        chat.send("four")
    assert chat.messages == damaged
