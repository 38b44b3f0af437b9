"""Compares our prompts with LiteRT-LM's, and tests the limits on templates and tokenizers."""

import re
import sys

import litert_lm
import pytest
from google.protobuf import json_format
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

from support.bundles import TOKENIZER, bundle
from support.processes import execute
from tflite_gl.language.messages import read_messages
from tflite_gl.language.template import ChatTemplate

TURNS = [" U1 é", "A1\n", "U2 {{ 7 * 7 }}", "<think>R</think> A2", "U3"]
HISTORY = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(TURNS)]
SYSTEM = {"role": "system", "content": "S "}
CONVERSATIONS = [HISTORY[:1], [SYSTEM, *HISTORY[:1]], HISTORY[:3], [SYSTEM, *HISTORY]]
VARIABLES = {"enable_thinking": False, "facts": {"b": [1, None], "a": "é<"}}

TEXT = "(m.content if m.content is string else m.content[0].text)"
AFFIXES = {
    "user": {"prefix": 'U"\\:\n', "suffix": "{;}\n"},
    "model": {"prefix": "M:", "suffix": "."},
}


def template(source):
    return {"jinja_prompt_template": source}


def each_message(body, before="", after="{{ '>' if add_generation_prompt }}"):
    return template(f"{before}{{% for m in messages %}}{body}{{% endfor %}}{after}")


def built_in(model_type, affixes=AFFIXES):
    fields = {"llm_model_type": {model_type: {}}, "prompt_templates": affixes}
    return {"jinja_prompt_template": None, **fields}


SAME = {
    "a list of parts": each_message(
        "{{ m.role }}:{% for p in m.content if p['type'] == 'text' %}{{ p['text'] }}{% endfor %};"
    ),
    "a string or a list": each_message(
        "{{ m.content | trim if m.content is string else m.content[0].text }};"
    ),
    "white space": each_message(
        f"\n  {{% if m.role != 'tool' %}}\n  {{{{ {TEXT} }}}}\n  {{% endif %}}\n", after="<a>\n"
    ),
    "filters": each_message(
        f"{{{{ {TEXT} | lstrip | rstrip('1\\n') | split('</think>') | last | tojson }}}}"
    ),
    "methods": each_message(
        f"{{% set t = {TEXT} %}}{{{{ t.split('</think>')[-1] }}}}{{{{ t.strip() }}}}"
        "{{ t.lstrip(' U') }}{{ t.replace('U','V') }}{{ t.startswith('A') }}"
    ),
    "absent names": each_message(
        f"{{{{ {TEXT} }}}}{{{{ 'calls' if m.tool_calls is not none }}}}{{{{ eos_token }}}}",
        "{{ bos_token }}{{ 'tools' if tools is not none }}{{ none is none }}{{ tools is defined }}",
    ),
    "generation tags": each_message(f"{{% generation %}}\n{{{{ {TEXT} }}}}{{% endgeneration %}}"),
    "variables": each_message(
        f"{{{{ {TEXT} }}}}",
        "{{ facts | tojson }}{% for k, v in facts.items() %}{{ k }}{% endfor %}"
        "{{ enable_thinking | default(true) }}{{ strftime_now('%Y') | length }}",
    ),
    "macros and namespaces": each_message(
        "{% set ns.turns = ns.turns + 1 %}{{ show(m) }}{{ ns.turns }}{{ loop.last }}",
        f"{{% macro show(m) %}}[{{{{ {TEXT} }}}}]{{% endmacro %}}"
        "{% set ns = namespace(turns=0) %}",
    ),
    "affixes": built_in("generic_model"),
    "system affixes": built_in("qwen3", AFFIXES | {"system": {"prefix": "S:", "suffix": "!"}}),
    "only user affixes": built_in("generic_model", {"user": AFFIXES["user"]}),
    **{name: built_in(name) for name in ("gemma3", "gemma3n", "function_gemma", "gemma4")},
}


def our_prompt(fields, messages):
    metadata = json_format.ParseDict(fields, LlmMetadata())
    return ChatTemplate(metadata, None, VARIABLES).render(read_messages(messages)).text


@pytest.fixture
def peer(tmp_path):
    """Returns a function that opens a bundle in LiteRT-LM."""
    litert_lm.set_min_log_severity(litert_lm.LogSeverity.SILENT)
    return lambda fields: litert_lm.Engine(str(bundle(tmp_path, **fields)), cache_dir=":nocache")


def peer_prompt(engine, messages):
    with engine.create_conversation(messages=messages[:-1], extra_context=VARIABLES) as chat:
        return chat.render_message_to_string(messages[-1])


@pytest.mark.parametrize("form", SAME)
def test_the_prompt_is_that_of_litert_lm(peer, form):
    with peer(SAME[form]) as engine:
        for messages in CONVERSATIONS:
            assert our_prompt(SAME[form], messages) == peer_prompt(engine, messages)


AS_MODEL = "{% if m.role == 'model' %}M{% elif m.role == 'user' %}U{% endif %}"
# In each of these, LiteRT-LM drops or garbles text, and we differ on purpose. We also differ in
# keeping control tokens in a message as text, which test_chat.py checks.
DIFFERENT = {
    "only strings": (each_message("{{ m.content }};"), "S ; U1 é;A1\n;U2 {{ 7 * 7 }};>"),
    "a string for the system alone": (
        each_message("{{ m.content if m.role == 'system' else m.content[0].text }};"),
        "S ; U1 é;A1\n;U2 {{ 7 * 7 }};>",
    ),
    "answers dropped unless from `model`": (
        each_message(f"{{{{ {TEXT} if m.role in ['system', 'user', 'model'] }}}};"),
        "S ; U1 é;A1\n;U2 {{ 7 * 7 }};>",
    ),
    "answers unmarked unless from `model`": (
        each_message(f"{AS_MODEL}{{{{ {TEXT} }}}}"),
        "S U U1 éMA1\nUU2 {{ 7 * 7 }}>",
    ),
    "an affix that starts with a line break": (
        built_in("generic_model", {"user": {"suffix": "\n"}}),
        "S  U1 é\nA1\nU2 {{ 7 * 7 }}\n",
    ),
}


@pytest.mark.parametrize("form", DIFFERENT)
def test_text_that_litert_lm_loses_is_kept(peer, form):
    (fields, expected), messages = DIFFERENT[form], [SYSTEM, *HISTORY[:3]]
    with peer(fields) as engine:
        assert our_prompt(fields, messages) == expected != peer_prompt(engine, messages)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("Hello", "leaves out the text of the system message"),
        ("{% for m in messages[:2] %}{{ m.content }}{% endfor %}", "of the assistant message"),
        ("{{ raise_exception('no system \x1b[2J') }}", r"no system \\x1b"),
        ("{% for %}", "syntax error"),
        ("{% include 'pyproject.toml' %}", "template not found"),
        ("{{ raise_exception.__globals__.sys.exit(3) }}", "undefined"),
        ("{% for n in range(45) %}{{ 'a' * 200000 }}{% endfor %}", "more than 8,388,608 char"),
    ],
)
def test_a_template_that_fails_raises_with_the_cause(source, cause):
    with pytest.raises(ValueError, match=cause):
        our_prompt(template(source), [SYSTEM, *HISTORY[:3]])


def endless(body):
    loops = "{% for n in range(99999) %}" * 2 + body + "{% endfor %}" * 2
    return template("{% set ns = namespace(text='ab') %}" + loops)


def with_model(**fields):
    return {"tokenizer": TOKENIZER | {"model": TOKENIZER["model"] | fields}}


RUNAWAYS = {
    "8,000,000 steps": lambda: endless(""),
    "steps|memory|1 s": lambda: endless("{% set ns.text = ns.text ~ ns.text %}"),
    "128 MiB of memory": lambda: template("{{ [1] | tojson(indent=1500000000) }}"),
    "more than 1 s": lambda: endless("{% set text = ns.text | tojson(indent=1) %}"),
    "bytes of JSON": lambda: with_model(padding=" " * 2**26),
    "JSON values": lambda: with_model(merges=[[]] * 2_000_000),
    "JSON objects": lambda: with_model(merges=[{}] * 100_000),
    "tokens and merges": lambda: with_model(merges=["a b"] * 1_500_000),
    "bytes of token text": lambda: with_model(unk_id=0, vocab=[["a" * 5_000_000, 0]]),
    "12,582,912 bytes": lambda: {"tokenizer": bytes(2**24 + 1)},
}
WITHIN_LIMITS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
from tflite_gl import LanguageModel
try:
    LanguageModel(sys.argv[1]).chat().send("one")
except ValueError as error:
    print(error)
status = open("/proc/self/status").read()
print(status.split("VmHWM:")[1].split()[0])
"""


@pytest.mark.parametrize("limit", RUNAWAYS)
def test_a_runaway_template_or_tokenizer_gets_an_error_in_bounded_memory(limit, tmp_path):
    done = execute([sys.executable, "-c", WITHIN_LIMITS, bundle(tmp_path, **RUNAWAYS[limit]())])
    error, peak_kib = done.stdout.splitlines()
    assert re.search(limit, error)
    assert int(peak_kib) * 1024 < 800e6
