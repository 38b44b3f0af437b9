"""The two kinds of tokenizer that bundles carry, behind one interface."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tflite_gl.files.litertlm import import_text_extra


class Tokenizer(ABC):
    """Special tokens are spelt out in the text, both ways. None is added."""

    size: int

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, description: str) -> None:
        unpadded = json.dumps(json.loads(description) | {"padding": None, "truncation": None})
        parsed = import_text_extra("tokenizers").Tokenizer.from_str(unpadded)
        # Version 1 has this step. Python 3.10 and transformers still need version 0.
        self._tokenizer = parsed.compile() if hasattr(parsed, "compile") else parsed
        self.size = self._tokenizer.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token for token in tokens if self._tokenizer.id_to_token(token) is not None]
        return str(self._tokenizer.decode(known, skip_special_tokens=False))


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: bytes) -> None:
        self._pieces = import_text_extra("sentencepiece").SentencePieceProcessor(model_proto=model)
        self.size = self._pieces.get_piece_size()
        # SentencePiece neither reads nor writes these, but chat templates spell them out.
        controls = filter(self._pieces.is_control, range(self.size))
        self._controls = {token: self._pieces.id_to_piece(token) for token in controls}
        longest_first = sorted(self._controls.values(), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for place, part in enumerate(self._control.split(text)):
            tokens += [self._pieces.piece_to_id(part)] if place % 2 else self._pieces.encode(part)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        text, run = "", list[int]()
        for token in tokens:
            if token in self._controls:
                text, run = text + self._pieces.decode(run) + self._controls[token], []
            elif token < self.size:
                run.append(token)
        return text + str(self._pieces.decode(run))
