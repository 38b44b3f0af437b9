"""Keeps the text of a message from being read as control tokens, such as `<|im_start|>`.

`escape` puts a mark before each control token in a message. The token itself stays whole, because
templates search messages for tags such as `</think>`. After the template has run, `encode` cuts
the prompt inside each marked token, so the tokenizer reads it as ordinary characters.
"""

import re
from collections.abc import Iterable

from tflite_gl.language.tokenizers import Tokenizer, any_of

# Unicode reserves these two noncharacters for a program's internal use.
_MARK, _CUT = "\ufdd0", "\ufdd1"
_UNUSABLE = re.compile(f"[{_MARK}{_CUT}\ud800-\udfff]")
_TAG = re.compile(r"<[^<>\s]{1,64}>|\[/?[A-Z_]{2,64}\]")
# Most tokenizers end a word after its leading punctuation anyway.
_HEAD = re.compile(r"\W+(?=\w)|.", re.DOTALL)


class Escaper:
    """Escapes the tokenizer's special tokens, and the other tags that give a prompt its structure.

    Args:
        tokenizer: The model's tokenizer.
        markup: Texts such as the template. A tag in them counts if it is a single token, since
            many tokenizers do not flag `<start_of_turn>` or `<think>` as special.
        always: Texts to escape even if they are not tokens.
    """

    def __init__(self, tokenizer: Tokenizer, markup: Iterable[str], always: Iterable[str]) -> None:
        tags = {tag for text in markup for tag in _TAG.findall(text)}
        known = {tag: token for tag in tags if (token := tokenizer.id_of(tag)) is not None}
        known |= tokenizer.specials
        controls = {text: token for text, token in known.items() if len(text.strip()) > 1}
        self._tokenizer = tokenizer
        self._control_tokens = set(controls.values()) - {tokenizer.unknown}
        self._control = re.compile(any_of([*controls, *always]))
        self._marked = re.compile(f"{_MARK}({self._control.pattern})?")

    def escape(self, text: str) -> str:
        return self._control.sub(rf"{_MARK}\g<0>", _UNUSABLE.sub("\ufffd", text))

    def require_plain(self, escaped: str) -> None:
        """Raises ValueError if escaped text still encodes to a control token.

        That happens when the tokenizer's normalizer turns lookalike characters into one.
        """
        if found := self._control_tokens.intersection(self.encode(self.resolve(escaped))):
            token = self._tokenizer.decode([min(found)])
            raise ValueError(f"a message has text that the tokenizer reads as the token {token!r}")

    def resolve(self, prompt: str) -> str:
        """Returns the prompt with a cut character inside each control token that `escape` marked.

        `encode` splits the text at each cut, and a search for the token no longer matches there.
        """

        def with_cut(found: re.Match[str]) -> str:
            return _HEAD.sub(rf"\g<0>{_CUT}", found[1] or "", count=1)

        return self._marked.sub(with_cut, prompt)

    def encode(self, resolved: str) -> list[int]:
        first, *rest = resolved.split(_CUT)
        tokens = self._tokenizer.encode(first)
        for text in rest:
            tokens += self._tokenizer.encode_continuation(text)
        return tokens
