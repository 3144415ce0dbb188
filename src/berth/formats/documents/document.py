"""One Kubernetes object, still undecoded, that can say where each of its fields was written."""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from berth.formats.documents import mismatch, scalars
from berth.formats.documents.origins import FieldPath, Origin
from berth.formats.errors import InputError, place

T = TypeVar("T")

_like_kubectl = msgspec.json.Decoder(float_hook=scalars.resolve)


class Document(msgspec.Struct, eq=False):
    """One object as JSON, with its origin.

    `api_version` and `kind` are empty where it has none, as in a Helm values file.
    """

    api_version: str
    kind: str
    json: bytes | msgspec.Raw
    origin: Origin

    @property
    def file(self) -> str:
        return self.origin.file

    def decode(self, type_: type[T]) -> T:
        """Decode into a msgspec type, or raise an InputError about the field that does not fit."""
        decoder = _decoder(cast(Any, type_))
        json = self.json
        try:
            try:
                return cast(T, decoder.decode(json))
            except msgspec.ValidationError:
                # kubectl sends `2.0` as `2`. Few files need that, so it is only the second try.
                json = msgspec.json.encode(_like_kubectl.decode(json))
                return cast(T, decoder.decode(json))
        except msgspec.ValidationError as error:
            path, problem = mismatch.trace(str(error), json, decoder)
        except msgspec.DecodeError as error:
            raise self.error((), f"invalid JSON: {error}") from None
        line, unquoted = self.origin.find(path)
        raise InputError(self.file, line, mismatch.describe(path, problem, unquoted))

    def line(self, path: FieldPath = ()) -> int | None:
        """The line of the deepest part of the path that exists. It parses the object again."""
        return self.origin.find(path).line

    def place(self, path: FieldPath = ()) -> str:
        return place(self.file, self.line(path))

    def error(self, path: FieldPath, cause: str) -> InputError:
        return self.origin.error(path, cause)


@cache
def _decoder(type_: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type_)
