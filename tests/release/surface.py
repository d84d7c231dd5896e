"""List what programs may rely on: names with their parameters, flags, routes, fields and settings."""

import inspect
import json
from importlib import import_module

from pydantic import BaseModel
from typer.main import get_command

from demur.cli import app
from demur.service import Settings, create_app

PACKAGES = ["bundle", "calibration", "client", "datasets", "images", "networks", "reports", "sampling", "service"]
WITHOUT_A_LIST = ["errors", "schema", "schema.review", "schema.watch"]  # each class that they define is public


def parameters(function):
    """Positional parameters keep their place, and optional ones stay optional."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield parameter.name
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{parameter.name} at {place}"
        if parameter.default is not parameter.empty:
            yield f"{parameter.name} optional"


def members(value):
    if inspect.isfunction(value):
        yield from parameters(value)
    if not inspect.isclass(value):
        return
    if issubclass(value, BaseModel):
        yield from value.model_fields
    elif inspect.isfunction(value.__init__):
        yield from parameters(value)
    yield from getattr(value, "_fields", ())
    for name, member in inspect.getmembers(value):
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and (getattr(function, "__module__", None) or "").startswith("demur"):
            yield f".{name}"
            if inspect.isfunction(member):
                yield from (f".{name}({parameter})" for parameter in parameters(member))


def public_names():
    for path in ["demur", *(f"demur.{package}" for package in PACKAGES)]:
        module = import_module(path)
        yield from ((f"{path}.{name}", getattr(module, name)) for name in module.__all__)
    for path in (f"demur.{module}" for module in WITHOUT_A_LIST):
        classes = inspect.getmembers(import_module(path), inspect.isclass)
        yield from ((f"{path}.{name}", value) for name, value in classes if value.__module__ == path)


def surface():
    found = {name: sorted(members(value)) for name, value in public_names()}
    for name, command in get_command(app).commands.items():
        options = [option for option in command.params if option.param_type_name == "option"]
        found[f"demur {name}"] = sorted(flag for option in options for flag in option.opts + option.secondary_opts)
    document = create_app(Settings(database="never-opened.db")).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            found[f"{method.upper()} {path}"] = sorted(each["name"] for each in operation.get("parameters", []))
    for name, schema in document["components"]["schemas"].items():
        found[f"schema {name}"] = sorted(schema.get("properties", []))
    return found


def write_surface(folder):
    entries = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items()]
    (folder / "surface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
