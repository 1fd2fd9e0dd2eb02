import pytest

import spncompile as spn


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes through a file named `model`, with no suffix to go by."""

    def load(content, features=None):
        path = tmp_path / "model"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return spn.load(path, features)

    return load
