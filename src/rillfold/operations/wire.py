"""An operation's request as an HTTP request, in both directions."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, get_origin
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec

from rillfold import checks
from rillfold.cold.transfers import Upload
from rillfold.errors import Invalid, suggestion
from rillfold.operations.declaration import Operation

QUERY_PARAMETERS = 1000


class Parameter(NamedTuple):
    attribute: str
    name: str
    place: Literal["path", "query", "header", "body"]
    type: Any
    required: bool
    default: Any


class HttpRequest(NamedTuple):
    target: str
    headers: dict[str, str]
    body: bytes | Upload | None


class Failure(msgspec.Struct):
    code: str
    message: str


class ErrorReply(msgspec.Struct):
    error: Failure


class Wire[Request: msgspec.Struct]:
    """In a query, a list repeats its name, and a dict's entries are written `name.key=value`."""

    def __init__(self, operation: Operation[Request, Any]) -> None:
        self._operation = operation
        fields = msgspec.structs.fields(operation.request)
        self.parameters = [self._parameter(field) for field in fields]
        self._parameters_type = msgspec.defstruct(
            "Parameters",
            [(f.name, f.type, _same_default(f)) for f in fields if f.name != operation.body],
            kw_only=True,
        )
        self._query = {p.name: p for p in self.parameters if p.place == "query"}
        self._headers = [p for p in self.parameters if p.place == "header"]
        self.body = next((p for p in self.parameters if p.place == "body"), None)
        if self.body and self.body.type not in _RAW:
            self._decode_body = msgspec.json.Decoder(self.body.type).decode

    def encode(self, request: Request) -> HttpRequest:
        path, headers, body = self._operation.path, {}, None
        query: list[tuple[str, Any]] = []
        for attribute, name, place, kind, _, default in self.parameters:
            value = getattr(request, attribute)
            if place == "body" and kind in _RAW:
                body = value
            elif place == "body":
                body, headers["Content-Type"] = checks.encode(value, "The request"), _JSON
            elif place == "path":
                path = path.replace(f"{{{name}}}", quote(checks.name(value, name), safe=""))
            elif value is None or value == default:
                continue
            elif place == "header":
                headers[name] = quote(checks.name(value, name), safe=_HEADER_SAFE)
            elif isinstance(value, dict):
                query += [(f"{name}.{key}", entry) for key, entry in value.items()]
            else:
                query.append((name, checks.name(value, name) if kind is str else value))
        return HttpRequest(f"{path}?{urlencode(query, doseq=True)}".rstrip("?"), headers, body)

    def decode(
        self,
        path: Mapping[str, str],
        query: bytes,
        headers: Mapping[bytes, bytes],
        body: bytes | Upload,
    ) -> Request:
        fields: dict[str, Any] = {**self._read_query(query), **path} if query else {**path}
        for parameter in self._headers:
            if value := headers.get(parameter.name.lower().encode()):
                fields[parameter.attribute] = _unquote_header(value)
        try:
            checked = msgspec.convert(fields, self._parameters_type, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"A parameter is not valid: {_explain(error)}.") from None
        fields = msgspec.structs.asdict(checked)
        if self.body:
            fields[self.body.attribute] = self._read_body(self.body, body)
        return self._operation.request(**fields)

    def _read_body(self, parameter: Parameter, body: Any) -> Any:
        try:
            return body if parameter.type in _RAW else self._decode_body(checks.body(body))
        except ValueError as error:
            raise Invalid(f"The body is not valid: {_explain(error)}.") from None
        except RecursionError:
            raise Invalid("The body is nested too deep.") from None

    def _read_query(self, query: bytes) -> dict[str, Any]:
        try:
            pairs = parse_qsl(
                query.decode(), True, errors="strict", max_num_fields=QUERY_PARAMETERS
            )
        except ValueError as error:
            raise Invalid(f"The query string is not valid: {error}.") from None
        fields: dict[str, Any] = {}
        for spelt, value in pairs:
            name, dot, key = spelt.partition(".")
            kind = get_origin(self._query[name].type) if name in self._query else None
            if name not in self._query or bool(dot) != (kind is dict):
                known = [
                    n + ".FIELD" * (get_origin(p.type) is dict) for n, p in self._query.items()
                ]
                hint = suggestion(spelt, known) or f" It takes: {', '.join(known) or 'none'}."
                raise Invalid(f"This operation has no parameter {spelt!r:.60}.{hint}")
            if kind is dict:
                fields.setdefault(name, {}).setdefault(key, []).append(value)
            elif kind is list and value:
                fields.setdefault(name, []).append(value)
            elif value and fields.setdefault(name, value) != value:
                raise Invalid(f"The parameter {name!r} is given twice.")
        return fields

    def _parameter(self, field: msgspec.structs.FieldInfo) -> Parameter:
        operation, name = self._operation, field.encode_name
        place: Literal["path", "query", "header", "body"] = "query"
        if field.name == operation.body:
            place = "body"
        elif field.name in operation.headers:
            name, place = operation.headers[field.name], "header"
        elif f"{{{name}}}" in operation.path:
            place = "path"
        return Parameter(field.name, name, place, field.type, field.required, field.default)


_RAW = (bytes, Upload)
_JSON = "application/json"
_HEADER_SAFE = "!\"#$&'()*+,/:;<=>?@[\\]^`{|}"


@cache
def wire[Request: msgspec.Struct](operation: Operation[Request, Any]) -> Wire[Request]:
    return Wire(operation)


def _unquote_header(value: bytes) -> str:
    """Escapes that are not UTF-8 stay apart, or two idempotency keys would pass for one."""
    return unquote(value.decode("latin-1"), errors="backslashreplace")


def _same_default(field: msgspec.structs.FieldInfo) -> Any:
    return msgspec.field(  # type: ignore[call-overload]
        default=field.default, default_factory=field.default_factory, name=field.encode_name
    )


def _explain(error: Exception) -> str:
    return str(error).replace("`$.", "`")
