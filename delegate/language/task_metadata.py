"""Converts the metadata of MediaPipe's `.task` bundles to that of `.litertlm` bundles."""

from typing import Any

from tflite_gl.files.litertlm import import_text_extra

# These are the fields that we need of MediaPipe's LlmParameters. Its generated module comes only
# with the whole of MediaPipe.
_SCHEMA = """
name: "llm_parameters.proto"
message_type {
  name: "Affixes"
  field { name: "prefix" number: 2 type: TYPE_STRING }
  field { name: "suffix" number: 3 type: TYPE_STRING }
}
message_type {
  name: "Roles"
  field { name: "user" number: 1 type_name: "Affixes" }
  field { name: "model" number: 2 type_name: "Affixes" }
  field { name: "system" number: 3 type_name: "Affixes" }
}
message_type {
  name: "LlmParameters"
  field { name: "start_token_id" number: 4 type: TYPE_INT32 }
  field { name: "stop_tokens" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "start_token" number: 6 type: TYPE_STRING }
  field { name: "normalizations" number: 7 type: TYPE_INT32 label: LABEL_REPEATED }
  field { name: "user_affixes" number: 8 type_name: "Affixes" }
  field { name: "roles" number: 17 type_name: "Roles" }
}
"""


def merge_task_metadata(metadata: Any, content: bytes) -> None:
    """Copies a `.task` bundle's settings into an `LlmMetadata`.

    These are the start token, the stop tokens, and each role's prompt prefix and suffix.
    """
    descriptors, factory, text_format = (
        import_text_extra(f"google.protobuf.{name}")
        for name in ("descriptor_pb2", "message_factory", "text_format")
    )
    schema = text_format.Parse(_SCHEMA, descriptors.FileDescriptorProto())
    given = factory.GetMessages([schema])["LlmParameters"].FromString(content)
    if any(given.normalizations):
        raise ValueError(
            "its tokenizer needs MediaPipe's own text mapping; download the model's .litertlm file"
        )
    if given.HasField("start_token_id"):
        metadata.start_token.token_ids.ids.append(given.start_token_id)
    else:
        metadata.start_token.token_str = given.start_token
    for text in given.stop_tokens:
        metadata.stop_tokens.add(token_str=text)
    user = given.roles.user if given.HasField("roles") else given.user_affixes
    roles = {"user": user, "model": given.roles.model, "system": given.roles.system}
    for role, affixes in roles.items():
        converted = getattr(metadata.prompt_templates, role)
        converted.prefix, converted.suffix = affixes.prefix, affixes.suffix
