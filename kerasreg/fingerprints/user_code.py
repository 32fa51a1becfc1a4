"""Descriptions of user-defined functions and classes. Library code is described by its name."""

import contextlib
import inspect
import re
import sys
import types
from typing import Any

_RUNTIME_ATTRIBUTES = {"name", "built", "history", "stop_training"}


def is_kerasreg_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in ("kerasreg", "kerasreg_base")


def is_library_module(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    if package in sys.stdlib_module_names or is_kerasreg_module(package):
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return bool(re.search("(site|dist)-packages", path))


def describe_function(function: types.FunctionType) -> object:
    """Return the code, defaults and closure of `function`, and the globals that it reads."""
    closure = []
    for cell in function.__closure__ or ():
        # Reading an unassigned cell raises ValueError.
        with contextlib.suppress(ValueError):
            closure.append(cell.cell_contents)
    if is_library_module(function.__globals__.get("__name__")):
        name = function.__qualname__
        return getattr(function, "__wrapped__", None) or (name, closure if "<locals>" in name else None)
    referenced_names = _collect_names(function.__code__)
    used_globals = {name: function.__globals__[name] for name in referenced_names & function.__globals__.keys()}
    module_attributes = {
        (module.__name__, name): vars(module).get(name)
        for module in (*used_globals.values(), *closure)
        if inspect.ismodule(module) and not is_library_module(module.__name__)
        for name in referenced_names
    }
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure, used_globals, module_attributes


def list_class_attributes(cls: type) -> list[tuple[str, Any]]:
    """Return the methods and public class attributes that are defined outside libraries."""
    return [
        (name, attribute)
        for base in cls.__mro__
        if not is_library_module(base.__module__)
        for name, attribute in vars(base).items()
        if inspect.isroutine(attribute) or not name.startswith("_")
        if not name.startswith("__annotate")
    ]


def get_used_attributes(instance: object) -> dict[str, object]:
    """Return the instance attributes that user-defined methods refer to."""
    methods = [inspect.unwrap(value) for _, value in list_class_attributes(type(instance))]
    used_names = set().union(*(_collect_names(method.__code__) for method in methods if inspect.isfunction(method)))
    return {name: value for name, value in vars(instance).items() if name in used_names - _RUNTIME_ATTRIBUTES}


def _collect_names(code: types.CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in its nested functions."""
    return set(code.co_names).union(*map(_collect_names, filter(inspect.iscode, code.co_consts)))
