import pytest

from support.bundles import bundle
from tflite_gl import GLDelegate, LanguageModel


@pytest.fixture
def load(tmp_path):
    """Returns a function that writes a bundle and opens it."""
    return lambda *given, **keywords: LanguageModel(
        bundle(tmp_path, *given, **keywords), GLDelegate(strict=True)
    )
