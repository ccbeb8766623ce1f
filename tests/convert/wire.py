"""Takes protobuf messages apart and puts them together, with no schema."""

from dataclasses import dataclass

VARINT, BYTES = 0, 2
WIDTHS = {1: 8, 5: 4}


@dataclass
class Field:
    number: int
    kind: int
    # A list where the bytes make sense as a message.
    value: "int | bytes | list[Field]"

    def all(self, number: int) -> "list[Field]":
        return [field for field in self.value if field.number == number]


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for length, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * length
        if byte < 128:
            return number, at + length + 1
    raise ValueError("the number does not end")


def decode(data: bytes) -> list[Field]:
    fields, at = [], 0
    while at < len(data):
        tag, at = read_varint(data, at)
        number, kind = divmod(tag, 8)
        if not 0 < number <= 20 or kind not in (VARINT, BYTES, *WIDTHS):
            raise ValueError("not a message")
        value, at = (WIDTHS[kind], at) if kind in WIDTHS else read_varint(data, at)
        if kind != VARINT:
            value, at = data[at : at + value], at + value
        fields.append(Field(number, kind, nested(value) if kind == BYTES else value))
    if encode(fields) != data:
        raise ValueError("not a message")
    return fields


def nested(data: bytes) -> bytes | list[Field]:
    is_name = data.isascii() and data.decode().isprintable()
    try:
        return data if is_name else decode(data)
    except ValueError:
        return data


def encode(fields: list[Field]) -> bytes:
    parts = []
    for field in fields:
        value = encode(field.value) if isinstance(field.value, list) else field.value
        if field.kind == BYTES:
            value = varint(len(value)) + value
        parts += [varint(field.number * 8 + field.kind), varint(value) if field.kind == VARINT else value]
    return b"".join(parts)


def walk(fields: list[Field]):
    """Every field, with the list that holds it."""
    for field in fields:
        yield fields, field
        if isinstance(field.value, list):
            yield from walk(field.value)
