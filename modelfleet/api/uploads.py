"""Reads a multipart upload as it arrives. Starlette's own reader would leave the file on disk, unsealed."""

from collections.abc import AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from modelfleet.api.endpoints import Call
from modelfleet.domain.errors import FleetError
from modelfleet.store.files import CHUNK

_MOST_FORM_BYTES = 2**16  # of everything but the file
_EXPECTED = "Send multipart/form-data with one `file` and its `purpose`"


class Upload:
    """`filename` and `fields` are known once the chunks have been read."""

    def __init__(self, call: Call, most: int) -> None:
        self.filename: str | None = None
        self.fields: dict[str, bytearray] = {}
        self.size = 0
        self._call = call
        self._most = most
        self._file = bytearray()
        self._part = bytearray()
        self._header = (bytearray(), bytearray())
        self._ended = False

    async def chunks(self) -> AsyncIterator[bytes]:
        _, options = parse_options_header(self._call.headers.get("content-type"))
        if b"boundary" not in options:
            raise FleetError("invalid_request", _EXPECTED)
        self._call.check_size(self._call.declared_size - _MOST_FORM_BYTES, self._most, "upload")
        received = 0
        try:
            parser = self._parser(options[b"boundary"])
            async for data in self._call.stream():
                parser.write(data)
                received += len(data)
                self._call.check_size(self.size + len(self._file), self._most, "upload")
                if received - self.size - len(self._file) > _MOST_FORM_BYTES:
                    raise FleetError("invalid_request", f"The form's other fields are too large. {_EXPECTED}")
                if len(self._file) >= CHUNK or (self._ended and self._file):
                    self.size += len(self._file)
                    yield bytes(self._file)
                    self._file.clear()
        except FormParserError:
            raise FleetError("invalid_request", f"The form is malformed. {_EXPECTED}") from None
        if not self._ended or not self.size:
            raise FleetError("invalid_request", f"The file is missing, empty or cut short. {_EXPECTED}")

    def _parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": lambda: setattr(self, "_part", bytearray()),
                "on_header_field": lambda data, start, end: self._header[0].extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._header[1].extend(data[start:end]),
                "on_header_end": self._read_header,
                "on_part_data": lambda data, start, end: self._part.extend(data[start:end]),
                "on_end": lambda: setattr(self, "_ended", True),
            },
        )

    def _read_header(self) -> None:
        (name, value), self._header = self._header, (bytearray(), bytearray())
        if name.lower() != b"content-disposition":
            return
        _, options = parse_options_header(bytes(value))
        field = options.get(b"name", b"").decode(errors="replace")
        if field != "file":
            self.fields[field] = self._part
        elif self.filename is None:
            self.filename = options.get(b"filename", b"upload").decode(errors="replace")
            self._part = self._file
        else:
            raise FleetError("invalid_request", _EXPECTED)
