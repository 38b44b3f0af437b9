"""The messages of a conversation, checked and converted from the dicts that a program sees."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_ROLES = ("system", "user", "assistant")


class ImagePart(NamedTuple):
    blob: str
    """The bytes of an image file, in base64."""


class Message(NamedTuple):
    role: str
    parts: tuple[str | ImagePart, ...]
    """The message's texts and images. At least one is a text, and no two texts are adjacent."""

    def for_template(self) -> dict[str, Any]:
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in self.parts
        ]
        return {"role": self.role, "content": content}


def read_messages(messages: object) -> list[Message]:
    """Converts a program's dicts to messages, and raises ValueError for the first invalid one.

    Unknown keys are ignored.
    """
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes):
        raise ValueError(f"messages must be a list of dicts, not {type(messages).__name__}")
    return [_read_message(each, f"messages[{number}]") for number, each in enumerate(messages)]


def _read_message(message: object, name: str) -> Message:
    if not isinstance(message, Mapping):
        raise ValueError(f"{name} must be a dict, not {type(message).__name__}")
    if missing := [key for key in ("role", "content") if key not in message]:
        raise ValueError(f"{name} has no {missing[0]!r}")
    role, content = message["role"], message["content"]
    if role not in _ROLES:
        raise ValueError(f"{name} has the role {role!r:.40}; use 'system', 'user' or 'assistant'")
    if isinstance(content, str):
        return Message(role, (content,))
    if not isinstance(content, list | tuple):
        kind = type(content).__name__
        raise ValueError(f"the content of {name} must be a str or a list of parts, not {kind}")
    parts = list[str | ImagePart]()
    for part in content:
        match part:
            # Adjacent texts are joined, since together they could spell a control token.
            case {"type": "text", "text": str(text)} if parts and isinstance(parts[-1], str):
                parts[-1] += text
            case {"type": "text", "text": str(text)}:
                parts.append(text)
            case {"type": "image", "blob": str(blob)} if role == "user":
                parts.append(ImagePart(blob))
            case _:
                raise ValueError(
                    f"the content of {name} has an invalid part: each must have the type 'text' "
                    "and a 'text', or, in a user's message, the type 'image' and a 'blob'"
                )
    has_text = any(isinstance(part, str) for part in parts)
    return Message(role, (*parts,) if has_text else (*parts, ""))
