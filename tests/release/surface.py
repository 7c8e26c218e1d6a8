"""The public surface, one fact a line. `python -m tests.release.surface` writes it to surface.txt."""

import inspect
import pkgutil
from enum import EnumType
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args, get_origin

import msgspec.inspect as shapes
import typer.main

import cacheledger
import ledger
from cacheledger.core.batches import Batch
from cacheledger.core.context import Context
from cacheledger.core.controls import Controls, ControlsHeartbeat
from cacheledger.core.entries import AdminAction, Entry
from cacheledger.core.keys import ApplicationKeys, EngineKeys
from cacheledger.core.policy.model import Policy
from cacheledger.home import Home
from cacheledger_app.cli.main import app
from ledger.ledger import Ledger
from tests.release import names
from tests.release.json_keys import json_keys
from tests.support.api import api_client, operations

PIN = Path(__file__).with_name("surface.txt")


def commands(group=None, words=()):
    """Each command and group by its words, with the top one as ""."""
    group = group or typer.main.get_command(app)
    found = {" ".join(words): group}
    for name, each in getattr(group, "commands", {}).items():
        found |= commands(each, (*words, name))
    return found


def surface(scratch):
    return [
        *flags(),
        *json_keys(scratch, commands()),
        *client(),
        *stored(),
        *names.deployed(),
        *routes(scratch),
    ]


def flags():
    for words, command in sorted(commands().items()):
        yield f"command {words}".strip()
        options = sorted((each for each in command.params if _is_option(each)), key=lambda each: each.opts)
        for each in [*(each for each in command.params if not _is_option(each)), *options]:
            yield " ".join(["flag", *words.split(), *_flag(each)])


def _is_option(parameter):
    return parameter.param_type_name == "option"


def _flag(parameter):
    yield "/".join(parameter.opts) if _is_option(parameter) else parameter.name.upper()
    kind = parameter.type_descriptor.annotation
    for each in (kind, *get_args(kind)):
        if isinstance(each, EnumType) or get_origin(each) is Literal:
            yield "|".join(get_args(each) or each)
    if parameter.required:
        yield "required"
    elif parameter.default not in (None, "") and parameter.default is not False:
        yield f"default={parameter.default}"
    if parameter.multiple:
        yield "repeats"
    if parameter.envvar:
        yield f"${parameter.envvar}"


def routes(scratch):
    """Each route of the HTTP API with its parameters, and the keys of its request and its answer."""
    with Ledger(Home(scratch / "api")) as empty:
        document = api_client(empty).app.openapi()
    schemas = document["components"]["schemas"]

    def keys(part):
        reference = part.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref", "")
        schema = schemas.get(reference.rpartition("/")[2], {})
        required = schema.get("required", ())
        return [name if name in required else f"{name}?" for name in sorted(schema.get("properties", ()))]

    for route, operation in sorted(operations(document).items()):
        yield f"route {route}"
        for each in sorted(operation.get("parameters", ()), key=lambda each: each["name"]):
            if each["in"] != "path":
                yield f"route {route} {each['in']} {each['name']}{' required' * each['required']}"
        for word, part in (
            ("takes", operation.get("requestBody", {})),
            ("gives", operation["responses"]["200"]),
        ):
            if part.get("content"):
                yield f"route {route} {word} {'|'.join(sorted(part['content']))} {{{' '.join(keys(part))}}}"


def client():
    for name in cacheledger.__all__:
        thing = getattr(cacheledger, name)
        yield f"client {name}"
        for field in inspect.get_annotations(thing):
            yield f"client {name}.{field}"
        made_by_users = name != "Conversation"
        if made_by_users and ("__init__" in vars(thing) or hasattr(thing, "__struct_fields__")):
            yield f"client {name}{_parameters(thing)}"
        for member, value in sorted(vars(thing).items()):
            if member.startswith("_") and member not in ("__enter__", "__exit__"):
                continue
            if inspect.isfunction(value):
                yield f"client {name}.{member}{_parameters(value)}"
            elif isinstance(value, property):
                yield f"client {name}.{member}"


def _parameters(callable):
    """Without annotations, which each Python prints in its own way."""
    parameters = inspect.signature(callable).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def stored():
    """The fields and words of entries, acts, batches, controls, contexts, key files and policies."""
    for module in pkgutil.walk_packages(ledger.__path__, "ledger."):
        if ".migrations." not in module.name:
            import_module(module.name)
    roots = {"entry": Entry, "batch": Batch, "controls": Controls, "heartbeat": ControlsHeartbeat}
    roots |= {"context": Context, "engine-keys": EngineKeys, "application-keys": ApplicationKeys}
    # A shared shape is spelled out where it first occurs. `erasure` leads, so that a new act moves no line.
    tags = sorted(acts().items(), key=lambda each: (each[0] != "erasure", each[0]))
    roots |= {"policy": Policy} | {f"act:{tag}": kind for tag, kind in tags}
    seen = {}
    for name, kind in roots.items():
        yield from (f"stored {line}" for line in _fields(shapes.type_info(kind), name, seen))


def acts(base=AdminAction):
    """Each kind of act that is imported, by its tag. A base that was given no tag has its class's name."""
    found = {}
    for kind in base.__subclasses__():
        tag = kind.__struct_config__.tag
        if kind.__module__.startswith(("cacheledger.", "ledger.")) and tag != kind.__name__:
            found[tag] = kind
        found |= acts(kind)
    return found


def _fields(shape, path, seen):
    match shape:
        case shapes.StructType() | shapes.NamedTupleType() if shape.cls in seen:
            yield f"{path} as {seen[shape.cls]}"
        case shapes.StructType() | shapes.NamedTupleType():
            seen[shape.cls] = path
            yield f"{path} {{{' '.join(map(_field, shape.fields))}}}"
            for field in shape.fields:
                yield from _fields(field.type, f"{path}.{field.encode_name}", seen)
        case shapes.UnionType():
            for each in shape.types:
                tag = getattr(each, "tag", None)
                yield from _fields(each, f"{path}:{tag}" if tag else path, seen)
        case shapes.LiteralType():
            yield f"{path} = {'|'.join(sorted(map(str, shape.values)))}"
        case shapes.CollectionType():
            yield from _fields(shape.item_type, f"{path}[]", seen)
        case shapes.DictType():
            yield from _fields(shape.value_type, f"{path}.*", seen)
        case shapes.Metadata():
            yield from _fields(shape.type, path, seen)


def _field(field):
    """A field at its default is not written, so the default is part of the format."""
    plain = isinstance(field.default, str | int | float)
    return field.encode_name + (f"={field.default}" if plain else "" if field.required else "?")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        PIN.write_text("".join(f"{line}\n" for line in surface(Path(name))))
