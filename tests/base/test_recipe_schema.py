import pytest

from kerasreg_base import recipe_schema

SECTIONS = [*recipe_schema.Section.__subclasses__(), *recipe_schema.ArgumentSection.__subclasses__()]


@pytest.mark.parametrize("section", SECTIONS)
def test_every_key_has_a_description(section):
    assert [name for name, field in section.model_fields.items() if not field.description] == []
