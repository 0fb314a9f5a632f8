"""Prints what a .proto file, or a generated module, puts on the wire.

Usage: wire_shape.py FILE.proto | MODULE

Every method, field and enum value is keyed by the field numbers that lead to it from a method, so
that the names of messages, which never travel, play no part.
"""

import importlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc_tools
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc


def compiled(proto: Path) -> Any:
    well_known = Path(grpc_tools.__path__[0]) / "_proto"
    with tempfile.NamedTemporaryFile() as out:
        includes = [f"-I{proto.parent}", f"-I{well_known}", "--include_imports"]
        if protoc.main(["protoc", *includes, f"-o{out.name}", proto.name]):
            sys.exit(1)
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return pool.FindFileByName(proto.name)


def fields(message: Any, path: str) -> Iterator[tuple[str, object]]:
    if message.full_name.startswith("google.protobuf."):
        yield f"{path}/type", message.full_name
        return
    for field in message.fields:
        here = f"{path}/{field.number}"
        group = field.containing_oneof.fields if field.containing_oneof else [field]
        excludes = sorted(other.number for other in group if other.number != field.number)
        facts = {"name": field.json_name, "type": field.type, "repeated": field.is_repeated}
        yield here, facts | {"presence": field.has_presence, "excludes": excludes}
        if field.message_type:
            yield from fields(field.message_type, here)
        if field.enum_type:
            yield from ((f"{here}={value.number}", value.name) for value in field.enum_type.values)


def shape(file: Any) -> Iterator[tuple[str, object]]:
    for service in file.services_by_name.values():
        for method in service.methods:
            yield method.full_name, [method.client_streaming, method.server_streaming]
            yield from fields(method.input_type, f"{method.full_name}/in")
            yield from fields(method.output_type, f"{method.full_name}/out")


if __name__ == "__main__":
    source = sys.argv[1]
    is_file = source.endswith(".proto")
    descriptor = compiled(Path(source)) if is_file else importlib.import_module(source).DESCRIPTOR
    print(json.dumps(dict(shape(descriptor))))
