import pytest
from OpenGL import GL

from support.gl import device
from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.shader import header
from tflite_gl.kernels.formats import texture_format

FLOATS = texture_format("float32")
FILL = """layout(local_size_x = 1) in;
layout(binding = 0, OUTPUT_FORMAT) writeonly uniform image2D filled;
uniform float shade;
void main() { imageStore(filled, ivec2(0), vec4(shade)); }"""


def compiled(body):
    program = Program(device().context)
    program.compile(body, FLOATS, desktop=False)
    return program


def test_the_header_names_the_version_the_precision_and_the_format():
    assert header(FLOATS, desktop=True).startswith("#version 430\n")
    text = header(FLOATS, desktop=False)
    assert text.startswith("#version 310 es\n")
    assert "precision highp sampler2D;" in text
    assert "#define OUTPUT_FORMAT rgba32f" in text


def test_use_look_up_and_release():
    context = device().context
    program = context.run(lambda: compiled(FILL))
    context.run(program.use)
    assert context.run(lambda: context.gl.integer(enums.CURRENT_PROGRAM)) == program.name
    assert context.run(lambda: program.uniform_location("shade")) >= 0
    with pytest.raises(KeyError, match="tint"):
        context.run(lambda: program.uniform_location("tint"))
    context.run(lambda: context.gl.UseProgram(0))
    program.release()
    context.run(program.use)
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


def test_the_enums_are_opengls():
    ours = {name: value for name, value in vars(enums).items() if name.isupper()}
    assert ours == {name: getattr(GL, f"GL_{name}") for name in ours}
