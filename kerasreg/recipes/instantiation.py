"""Calling functions and classes with arguments from a recipe. Errors name the recipe's dotted `key`."""

import inspect
from collections.abc import Callable, Collection, Mapping

from kerasreg_base.errors import KerasregError, suggest_names
from kerasreg_base.recipe_schema import TomlTable


def get_registered[T](registry: Mapping[str, T], name: str, key: str) -> T:
    if name not in registry:
        raise KerasregError(f"{key}: unknown name {name!r}. {suggest_names(name, registry)}")
    return registry[name]


def instantiate_config[T](registry: Mapping[str, Callable[..., T]], config: object, key: str) -> T:
    """Return the object that a table such as `{type = "Dropout", rate = 0.5}` specifies."""
    if not isinstance(config, dict) or not isinstance(config.get("type"), str):
        raise KerasregError(f"{key} must be a table with a `type`. Received: {config!r}")
    arguments = {name: value for name, value in config.items() if name != "type"}
    return call_with_arguments(get_registered(registry, config["type"], f"{key}.type"), arguments, key, {})


def call_with_arguments[T](
    function: Callable[..., T], arguments: TomlTable, key: str, fixed_arguments: Mapping[str, object]
) -> T:
    """Call `function` with the recipe's `arguments`, and with `fixed_arguments`, which a recipe cannot set."""
    check_arguments(function, arguments, key, fixed_arguments)
    try:
        return function(**arguments, **fixed_arguments)
    except (TypeError, ValueError) as error:
        raise KerasregError(f"{key}: {error}") from error


def check_arguments(function: Callable[..., object], arguments: TomlTable, key: str, exclude: Collection[str]) -> None:
    defaults = _get_parameter_defaults(function, exclude)
    for name, value in arguments.items():
        if name not in defaults:
            raise KerasregError(f"Unknown key '{key}.{name}' for {function.__name__}. {suggest_names(name, defaults)}")
        # The string "false" is truthy, so it would silently enable the option.
        if isinstance(defaults[name], bool) and not isinstance(value, bool):
            raise KerasregError(f"{key}.{name} must be true or false. Received: {value!r}")


def get_default_arguments(function: Callable[..., object], exclude: Collection[str]) -> TomlTable:
    """Return the default arguments of `function` as TOML values."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in _get_parameter_defaults(function, exclude).items()
        if value is not None
    }


def _get_parameter_defaults(function: Callable[..., object], exclude: Collection[str]) -> dict[str, object]:
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name not in (*exclude, "kwargs")}
