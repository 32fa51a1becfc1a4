"""A Griffe extension that adapts Keras-style docstrings for mkdocstrings."""

import re

import griffe


class ExampleSections(griffe.Extension):
    """Renames `Example:` to `Examples:`, the only section in which Griffe renders doctests as code."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
