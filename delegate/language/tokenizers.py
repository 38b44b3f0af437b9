"""The two kinds of tokenizer that bundles carry, behind one interface."""

import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from tflite_gl.files.litertlm import import_text_extra

# Within these limits, parsing a tokenizer takes under 800 MB. Gemma's is the largest in common use:
# 5 MB as SentencePiece, or 33 MB of JSON with 2 million values, 262,144 tokens and 515,000 merges.
_MAX_SENTENCEPIECE_BYTES, _MAX_JSON_BYTES = 12 * 2**20, 48 * 2**20
_MAX_JSON_VALUES, _MAX_JSON_OBJECTS, _MAX_ENTRIES = 3_500_000, 65_536, 1_500_000
# Added tokens and a unigram vocabulary are put in a trie, which takes a node for each byte.
_MAX_TRIE_BYTES = 1_500_000
_LENGTH_BYTES = 8
# No vocabulary has a token that joins this noncharacter to the text after it.
_UNMERGEABLE = "\uffff"


class TooLargeTokenizerError(ValueError):
    """A tokenizer is too large to load. The message says which limit it exceeds."""


class Tokenizer(ABC):
    """Converts between text and tokens. Special tokens appear as text, and `encode` adds none."""

    specials: dict[str, int]
    """The ids of the tokens that the tokenizer itself flags as special."""
    unknown: int | None
    """The id that stands for text which is not in the vocabulary."""

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def id_of(self, text: str) -> int | None:
        """Returns the id of the token that is exactly this text, if there is one."""

    def tokens_of(self, token: Any) -> list[int]:
        """Returns the ids for a token entry of a bundle's metadata, which has ids or a text."""
        return [each for each in token.token_ids.ids if each >= 0] or self.encode(token.token_str)

    def encode_continuation(self, text: str) -> list[int]:
        """Encodes text without the space that some tokenizers put before the start of a text."""
        before, tokens = self.encode(_UNMERGEABLE), self.encode(_UNMERGEABLE + text)
        return tokens[len(before) :] if tokens[: len(before)] == before else self.encode(text)


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, packed: memoryview) -> None:
        """Loads a bundle's tokenizer section: a length, then zlib-compressed `tokenizer.json`."""
        parsed = import_text_extra("tokenizers").Tokenizer.from_str(self._read(packed))
        # Only tokenizers 1.0 has `compile`. Python 3.10 and transformers still need version 0.
        self._tokenizer = parsed.compile() if hasattr(parsed, "compile") else parsed
        self.specials = {t: n for t in self._special_texts if (n := self.id_of(t)) is not None}

    def _read(self, packed: memoryview) -> str:
        """Decompresses `tokenizer.json`, and returns it with padding and truncation turned off.

        Raises TooLargeTokenizerError if it exceeds a size limit.
        """
        content = zlib.decompressobj().decompress(packed[_LENGTH_BYTES:], _MAX_JSON_BYTES + 1)
        _require_at_most(len(content), _MAX_JSON_BYTES, "bytes of JSON")
        _require_at_most(sum(map(content.count, b",[{")), _MAX_JSON_VALUES, "JSON values")
        _require_at_most(content.count(b"{"), _MAX_JSON_OBJECTS, "JSON objects")
        text = content.decode("utf-8-sig")
        description = json.loads(text)
        added, model = description.get("added_tokens") or [], description["model"]
        entries = len(model["vocab"]) + len(model.get("merges") or ())
        _require_at_most(entries, _MAX_ENTRIES, "tokens and merges")
        in_trie = [token["content"] for token in added]
        in_trie += [piece for piece, _ in model["vocab"]] if "unk_id" in model else []
        _require_at_most(len("".join(in_trie).encode()), _MAX_TRIE_BYTES, "bytes of token text")
        self._special_texts = [token["content"] for token in added if token.get("special")]
        self.unknown = _unknown_id(model)
        if description.get("padding") or description.get("truncation"):
            return json.dumps(description | {"padding": None, "truncation": None})
        return text

    def encode(self, text: str) -> list[int]:
        return list(map(int, self._tokenizer.encode(text, add_special_tokens=False).ids))

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token for token in tokens if self._tokenizer.id_to_token(token) is not None]
        return str(self._tokenizer.decode(known, skip_special_tokens=False))

    def id_of(self, text: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(text)
        return token


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, model: memoryview) -> None:
        _require_at_most(len(model), _MAX_SENTENCEPIECE_BYTES, "bytes")
        pieces = import_text_extra("sentencepiece").SentencePieceProcessor(model_proto=bytes(model))
        self._pieces, self._size, self.unknown = pieces, pieces.get_piece_size(), pieces.unk_id()
        # SentencePiece neither reads nor writes these, but chat templates spell them out.
        controls = filter(pieces.is_control, range(self._size))
        self._controls = {token: pieces.id_to_piece(token) for token in controls}
        self.specials = {text: token for token, text in self._controls.items()}
        self._control = re.compile(f"({any_of(self.specials)})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for place, part in enumerate(self._control.split(text)):
            tokens += [self.specials[part]] if place % 2 else self._pieces.encode(part)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        text, run = "", list[int]()
        for token in tokens:
            if token in self._controls:
                text, run = text + self._pieces.decode(run) + self._controls[token], []
            elif token < self._size:
                run.append(token)
        return text + str(self._pieces.decode(run))

    def id_of(self, text: str) -> int | None:
        token: int = self._pieces.piece_to_id(text)
        return None if token == self.unknown else token


def any_of(texts: Iterable[str]) -> str:
    """Returns a regular expression that matches the longest of these texts."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _unknown_id(model: dict[str, Any]) -> int | None:
    unknown: int | None = (
        model["unk_id"] if "unk_id" in model else dict(model["vocab"]).get(model.get("unk_token"))
    )
    return unknown


def _require_at_most(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise TooLargeTokenizerError(f"it has more than {limit:,} {unit}")
