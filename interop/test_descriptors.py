"""Our .proto files against the descriptors inside the official Python SDKs."""

import json

from harness import HERE, PYTHON_03, PYTHON_1, ROOT, output_of

PROTOS = ROOT / "crates/attache-protocol/proto"


def shape(sdk, source):
    return json.loads(output_of([sdk.interpreter, HERE / "peers/wire_shape.py", source]))


def test_version_1_is_equal():
    theirs = shape(PYTHON_1, "a2a.types.a2a_pb2")
    assert theirs["lf.a2a.v1.A2AService.GetTask/out/3/1=5"] == "TASK_STATE_CANCELED"
    assert shape(PYTHON_1, PROTOS / "a2a.proto") == theirs


def covers(ours, theirs, key):
    """Whether our field reads and writes all that theirs does."""
    if not isinstance(theirs, dict):
        return ours == theirs
    # A 0.3 card travels as protobuf or in its published shape, never under these JSON names.
    same_name = ours["name"] == theirs["name"] or ".GetAgentCard/out/" in key
    return (
        same_name
        and (ours["type"], ours["repeated"]) == (theirs["type"], theirs["repeated"])
        and ours["presence"] >= theirs["presence"]
        and set(ours["excludes"]) >= set(theirs["excludes"])
    )


def test_version_03_has_all_that_the_sdk_has():
    theirs = shape(PYTHON_03, "a2a.grpc.a2a_pb2")
    assert theirs["a2a.v1.A2AService.GetTask/out/3/1=5"] == "TASK_STATE_CANCELLED"
    ours = shape(PYTHON_1, PROTOS / "a2a_v03.proto")
    assert theirs.keys() - ours.keys() == set()
    assert [key for key in theirs if not covers(ours[key], theirs[key], key)] == []
