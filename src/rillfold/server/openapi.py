"""The OpenAPI document, made from the operations' declarations."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, get_origin

import msgspec

from rillfold import __version__
from rillfold.cold.transfers import Download, Upload
from rillfold.operations.declaration import Operation
from rillfold.operations.wire import ErrorReply, Parameter, wire

_BINARY: dict[str, Any] = {"application/octet-stream": {}}
_EVENT_TYPES = ("application/x-ndjson", "application/json", "text/csv")


def document(operations: Sequence[Operation[Any, Any]]) -> dict[str, Any]:
    kinds = dict.fromkeys(kind for operation in operations for kind in _types(operation))
    types = [kind for kind in kinds if kind not in (Upload, Download)]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _entry(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rillfold", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}, {}],
    }


def _types(operation: Operation[Any, Any]) -> Iterator[Any]:
    yield from (ErrorReply, operation.body_schema)
    yield from operation.events.values() or [operation.reply]
    yield from (parameter.type for parameter in wire(operation).parameters)


def _entry(operation: Operation[Any, Any], schemas: dict[Any, Any]) -> dict[str, Any]:
    def json(kind: Any) -> dict[str, Any]:
        if kind in (Upload, Download):
            return _BINARY
        return {"application/json": {"schema": schemas[kind]}}

    def reply() -> dict[str, Any]:
        if not operation.events:
            return json(operation.reply)
        events = {name: schemas[kind] for name, kind in operation.events.items()}
        return {"text/event-stream": {"schema": {"type": "string"}, "x-events": events}}

    summary, _, description = (inspect.getdoc(operation.run) or "").partition("\n\n")
    parameters = [p for p in wire(operation).parameters if p.name != "Content-Type"]
    entry: dict[str, Any] = {
        "operationId": operation.name,
        "summary": summary,
        "description": description,
        "parameters": [_parameter(p, schemas[p.type]) for p in parameters if p.place != "body"],
        "responses": {
            str(operation.status): {"description": "Done.", "content": reply()},
            "4XX": {"description": "Nothing was written.", "content": json(ErrorReply)},
            "503": {"description": "A retry may succeed.", "content": json(ErrorReply)},
        },
    }
    if operation.reply is Download:
        entry["responses"]["206"] = {"description": "The range.", "content": _BINARY}
    if body := wire(operation).body:
        content = json(operation.body_schema or body.type)
        if body.type is bytes:
            content = {media_type: {} for media_type in _EVENT_TYPES}
        entry["requestBody"] = {"required": True, "content": content}
    return entry


def _parameter(parameter: Parameter, schema: dict[str, Any]) -> dict[str, Any]:
    entry = {"name": parameter.name, "in": parameter.place, "required": parameter.required}
    if get_origin(parameter.type) is dict:
        pattern = {rf"^{parameter.name}\.": {"type": "string"}}
        schema = {"type": "object", "patternProperties": pattern, "additionalProperties": False}
        entry["description"] = f"Written as `{parameter.name}.FIELD=VALUE`, which may repeat."
    return {**entry, "schema": schema}
