"""Tests `chat` and the other commands on a `.litertlm` bundle."""

import io
import json
import sys
from itertools import chain

import pytest

from support.bundles import bundle, continued, text_of
from support.processes import execute
from tflite_gl.cli import main


def test_prompt_prints_only_the_answer_with_escapes_spelt_out(tmp_path, capsys):
    assert main(["chat", str(bundle(tmp_path)), "--prompt", "two", "--max-tokens", "3"]) == 0
    printed = capsys.readouterr()
    assert printed.out == "five \\x1b[2J nine\n"
    assert "Decoding: 3 tokens" in printed.err


def test_each_line_is_a_turn_and_a_bad_one_does_not_end_the_chat(tmp_path):
    command = [sys.executable, "-m", "tflite_gl", "chat", bundle(tmp_path), "--max-tokens", "2"]
    done = execute(command, input=f"\ufefffour\r\n{'one ' * 40}\n\nsix\n")
    first = [2, 4, 1, *continued([2, 4, 1], 2)]
    assert done.stdout.splitlines() == [
        text_of(first[3:]),
        text_of(continued([*first, 2, 6, 1], 2)),
    ]
    assert "the model's context holds 30" in done.stderr
    assert done.returncode == 2


def test_a_full_context_drops_the_oldest_turns(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"nine\n" * 7)))
    assert main(["chat", str(bundle(tmp_path)), "--max-tokens", "2", "--system", "three"]) == 0
    printed, turns, expected = capsys.readouterr(), [], []
    for number in range(7):
        turns = turns[-2:] if number == 5 else turns
        answer = continued([2, 3, *chain(*turns), 2, 9, 1], 2)
        turns.append([2, 9, 1, *answer])
        expected.append(text_of(answer))
    assert printed.out.splitlines() == expected
    assert printed.err.count("is full") == printed.err.count("the 3 oldest turns were dropped") == 1


def test_reasoning_goes_to_standard_error(tmp_path, capsys):
    source = "{{ 'nine' if enable_thinking is not false }} {{ messages[0].content }}"
    channels = [{"start": "two", "end": "eight"}]
    path = bundle(tmp_path, jinja_prompt_template=source, channels=channels)
    command = ["chat", str(path), "--prompt", "one", "--no-thinking", "--stop", "nine"]
    assert text_of(continued([1], 7)) == "one two four eight five \x1b[2J nine"
    assert main(command) == 0
    printed = capsys.readouterr()
    assert (printed.out, printed.err.splitlines()[0]) == ("one  five \\x1b[2J \n", " four ")
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["reasoning"], result["finish_reason"]) == (" four ", "stop")


@pytest.mark.parametrize("command", [["inspect"], ["verify"], ["bench", "--seconds", "0"]])
def test_the_other_commands_take_each_of_its_models(command, tmp_path, capsys):
    assert main([*command, "--json", str(bundle(tmp_path, kind="embedded"))]) == 0
    names = [
        each["model"].rpartition("/")[2] for each in json.loads(capsys.readouterr().out)["models"]
    ]
    assert names == ["prefill_decode.tflite", "embedder.tflite", "per_layer_embedder.tflite"]


def overwritten(content, start, size):
    return content[:start] + b"\xff" * size + content[start + size :]


DAMAGE = {
    "cut in its preamble": lambda content: content[:20],
    "cut in its header": lambda content: content[:200],
    "cut in its model": lambda content: content[:-100],
    "version": lambda content: overwritten(content, 8, 1),
    "header": lambda content: overwritten(content, 32, 64),
    "metadata": lambda content: overwritten(content, 2**14, 16),
    "tokenizer": lambda content: overwritten(content, 2**15 + 20, 16),
    "model": lambda content: overwritten(content, 3 * 2**14 + 8, 400),
    "another file": lambda _: b"<!DOCTYPE html>",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_bundle_gets_one_line(damage, tmp_path, capfd):
    path = bundle(tmp_path)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert main(["chat", str(path), "--prompt", "one"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert path.name in line


@pytest.mark.parametrize("command", ["chat", "inspect"])
def test_without_the_extra_the_message_names_it(command, tmp_path, monkeypatch, capsys):
    path = bundle(tmp_path)
    monkeypatch.setitem(sys.modules, "litert_lm_builder.litertlm_header_schema_py_generated", None)
    assert main([command, str(path)]) == 3
    assert "tflite-gl[text]" in capsys.readouterr().err
