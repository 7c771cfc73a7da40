"""Seeded damage to bytes, text, messages and the files made of them. `rng` is a `random.Random`."""

import copy
import io
import math
import re

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from nbtfdbg.formats.checksums import masked_crc32c
from nbtfdbg.formats.events import RecordReader, frame_record
from nbtfdbg.formats.sorted_table import read_table, read_varint, write_table

SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 17, 64, 65)
LARGE = (1000, 2**16, 2**28, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
REALS = (0.0, -0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, -1e30, math.inf, -math.inf, math.nan)
WORDS = ("", " ", ":", "^", "/", "x:9", "x:-1", "x:²", "é", "\0", "\n", "%", "a" * 300, "null")
WORDS += ("(", "[", "{", '"', "'", "\\", "a{99999999999}", "9" * 5000, "(" * 3000, "[" * 3000)
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?|\w+|\s+|.", re.DOTALL)


def integer(rng, near=0):
    return rng.choice([near + rng.choice((-1, 1)), *rng.choices(SMALL, k=2), rng.choice(LARGE)])


def of_bytes(rng, data):
    start = rng.randrange(len(data) + 1)
    stop = min(start + rng.choice((1, 1, 2, 4, 8, 40)), len(data))
    size = stop - start
    number = (integer(rng) % 2**64).to_bytes(8, "little")
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start:stop])
    middle = rng.choice(
        [flipped, rng.randbytes(size), number[:size], b"\xff" * size, b"", data[start:stop] * 2]
    )
    return data[:start] if rng.random() < 0.1 else data[:start] + middle + data[stop:]


def of_text(rng, text):
    tokens = _TOKEN.findall(text) or [""]
    numbers = [index for index, token in enumerate(tokens) if token[-1:].isdigit()]
    if numbers and rng.random() < 0.4:
        tokens[rng.choice(numbers)] = str(rng.choice([integer(rng), rng.choice(REALS)]))
    else:
        tokens[rng.randrange(len(tokens))] = rng.choice(rng.choice([WORDS, tokens]))
    return "".join(tokens)


def of_json(rng, document):
    """Changes one value in place. Each kind of place is as likely, however long its list is."""
    containers, sites = [((), document)], {}
    for path, each in containers:
        for key in each if isinstance(each, dict) else range(len(each)):
            kind = (*path, key if isinstance(each, dict) else 0)
            sites.setdefault(kind, []).append((each, key))
            if isinstance(each[key], dict | list):
                containers.append((kind, each[key]))
    alike = rng.choice(list(sites.values()))
    (owner, key), (other, other_key) = rng.choices(alike, k=2)
    value, chance = owner[key], rng.random()
    if chance < 0.1:
        del owner[key]
    elif chance < 0.3:
        owner[key] = rng.choice([None, True, 0, 1.5, "text", [], {}, [value]])
    elif isinstance(value, bool):
        owner[key] = not value
    elif isinstance(value, int):
        owner[key] = integer(rng, value)
    elif isinstance(value, str) and chance < 0.7:
        owner[key] = of_text(rng, value)
    elif isinstance(value, list) and chance < 0.7:
        owner[key] = rng.choice([value * 2, value[::-1], value[1:]])
    else:
        owner[key] = copy.deepcopy(other[other_key])


def of_message(rng, message):
    """Changes one field in place, at any depth. Names are often swapped for others in it."""
    messages, sites, strings = [message], [], [""]
    for each in messages:
        for field, value in each.ListFields():
            sites.append((each, field))
            items = _items(field, value)
            messages += [item for item in items if isinstance(item, Message)]
            strings += [item for item in items if isinstance(item, str)]
    if not sites or rng.random() < 0.15:
        owner = rng.choice(messages)
        sites = [(owner, field) for field in owner.DESCRIPTOR.fields]
    if sites:
        _change(rng, *rng.choice(sites), strings)


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _items(field, value):
    if _is_map(field):
        return [value[key] for key in sorted(value)]
    return list(value) if hasattr(value, "extend") else [value]


def _change(rng, owner, field, strings):
    value = getattr(owner, field.name)
    if rng.random() < 0.1:
        owner.ClearField(field.name)
    elif _is_map(field):
        if value:
            del value[rng.choice(sorted(value))]
    elif isinstance(value, Message):
        value.Clear()
    elif not hasattr(value, "extend"):
        setattr(owner, field.name, _scalar(rng, field, value, strings))
    elif value and rng.random() < 0.25:
        del value[rng.randrange(len(value))]
    elif field.message_type is not None:
        value.extend([rng.choice(value)] * rng.choice((1, 1, 70)) if value else [])
    elif value and rng.random() < 0.7:
        index = rng.randrange(len(value))
        value[index] = _scalar(rng, field, value[index], strings)
    else:
        value.append(_scalar(rng, field, None, strings))


def _scalar(rng, field, old, strings):
    if field.type == Field.TYPE_BYTES:
        return of_bytes(rng, old or b"")
    if field.type == Field.TYPE_STRING:
        return rng.choice(strings) if rng.random() < 0.6 else of_text(rng, old or "")
    if field.type == Field.TYPE_BOOL:
        return not old
    if field.type == Field.TYPE_ENUM:
        return rng.choice([999, *field.enum_type.values_by_number])
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        return rng.choice(REALS)
    bits = 32 if field.cpp_type in (Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32) else 64
    is_signed = field.cpp_type in (Field.CPPTYPE_INT32, Field.CPPTYPE_INT64)
    low = -(2 ** (bits - 1)) * is_signed
    return min(max(integer(rng, old or 0), low), low + 2**bits - 1)


def of_encoded(rng, data, kind):
    if rng.random() < 0.15:
        return of_bytes(rng, data)
    message = kind.FromString(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        of_message(rng, message)
    return message.SerializeToString(deterministic=True)


def of_records(rng, path, kind):
    """A record file in which one payload has changed, under checksums that are right."""
    payloads = [record.payload for record in RecordReader(path)] or [b""]
    index = rng.randrange(len(payloads))
    changed = [of_encoded(rng, payloads[index], kind)]
    payloads[index : index + 1] = rng.choice([changed] * 8 + [[], changed * 2])
    return b"".join(map(frame_record, payloads))


def of_table(rng, data, kind_of):
    """A sorted table with right checksums. `kind_of(key)` gives the message class of a value."""
    if rng.random() < 0.25:
        return _of_block(rng, data)
    entries, file = read_table(io.BytesIO(data)), io.BytesIO()
    key = rng.choice(sorted(entries))
    if rng.random() < 0.15:
        entries[of_bytes(rng, key)] = entries.pop(key)
    else:
        entries[key] = of_encoded(rng, entries[key], kind_of(key))
    write_table(file, entries)
    return file.getvalue()


def _of_block(rng, data):
    """Changes a byte in the index block or the only data block, or how it is compressed."""
    footer = io.BytesIO(data[-48:])
    meta_start, _, index_start, index_size = (read_varint(footer) for _ in range(4))
    start, size = rng.choice([(0, meta_start - 5), (index_start, index_size)])
    block = bytearray(data[start : start + size + 1])
    block[rng.choice([size, *rng.choices(range(size), k=6)])] = rng.choice((0, 1, 2, 127, 128, 255))
    checksum = masked_crc32c(bytes(block)).to_bytes(4, "little")
    return data[:start] + block + checksum + data[start + size + 5 :]
