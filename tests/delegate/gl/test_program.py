import pytest

from support.gl import compiled, device
from tflite_gl.errors import GLError
from tflite_gl.gl import enums

FILL = """layout(local_size_x = 1) in;
layout(binding = 0, rgba32f) writeonly uniform highp image2D filled;
uniform float shade;
void main() { imageStore(filled, ivec2(0), vec4(shade)); }"""


def test_a_program_is_deleted_as_it_is_released():
    context = device().context
    program = context.run(lambda: compiled(FILL))
    program.release()
    context.run(lambda: context.gl.UseProgram(program.name))
    assert context.run(context.gl.take_error) == enums.INVALID_VALUE


@pytest.mark.parametrize(
    ("body", "words"),
    [(FILL.replace("(shade)", "(tint)"), "compile.*tint"), ("void main() {}", "link.*local")],
)
def test_a_failure_gives_the_drivers_message_and_logs_the_numbered_source(body, words, caplog):
    with pytest.raises(GLError, match=words):
        device().context.run(lambda: compiled(body))
    assert "   1 #version 310 es" in caplog.text
    assert "void main" in caplog.text
