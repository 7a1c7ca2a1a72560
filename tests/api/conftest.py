import pytest

from tilewright.api.builder import Builder


@pytest.fixture
def compiled(monkeypatch):
    """The definitions that code has been made for."""
    definitions, build = [], Builder.kernel

    def noting(builder, definition, *options, **named):
        definitions.append(definition)
        return build(builder, definition, *options, **named)

    monkeypatch.setattr(Builder, "kernel", noting)
    return definitions
