"""The parts of XLA's protobuf schemas that we read. Protobuf skips the rest."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from decode_prof.trace.columns import DamagedError

# Fields are "name:number:type", with * before a repeated type. Text is declared as bytes: a name may not be UTF-8.
_SCHEMA = {
    # xplane.proto
    "Stat": "id:1:int64 double:2:double unsigned:3:uint64 signed:4:int64 text:5:bytes blob:6:bytes ref:7:uint64",
    "Event": "kind:1:int64 offset_ps:2:int64 duration_ps:3:int64 stats:4:*Stat",
    "RawEvents": "events:4:*bytes",
    "Metadata": "id:1:int64 name:2:bytes display_name:4:bytes stats:5:*Stat",
    "MetadataEntry": "key:1:int64 value:2:Metadata",
    "PlaneTables": "lines:3:*bytes kinds:4:*MetadataEntry stat_names:5:*MetadataEntry stats:6:*Stat",
    "Space": "planes:1:*Plane",
    "Plane": "id:1:int64 name:2:bytes lines:3:*Line kinds:4:*MetadataEntry stat_names:5:*MetadataEntry",
    "Line": "id:1:int64 name:2:bytes timestamp_ns:3:int64 events:4:*Event",
    # hlo.proto and xla_data.proto
    "Hlo": "module:1:Module",
    "Module": "computations:3:*Computation entry_id:6:int64 schedule:7:Schedule frames:17:Frames payloads:22:*bytes",
    "Schedule": "entries:1:*ScheduleEntry",
    "ScheduleEntry": "computation_id:1:int64 sequence:2:Sequence",
    "Sequence": "ids:1:*int64",
    "Computation": "instructions:2:*Instruction id:5:int64 root_id:6:int64",
    # Shapes and metadata repeat, so they stay bytes, by which each is parsed once.
    "Instruction": "name:1:bytes opcode:2:bytes shape:3:bytes metadata:7:bytes parameter_number:9:int64 "
    "tuple_index:13:int64 window:15:Window convolution:16:Convolution target:28:bytes dot:30:Dot id:35:int64 "
    "operand_ids:36:*int64 called_ids:38:*int64 config:43:bytes ragged:90:RaggedDot config_payload:99:Payload",
    "Payload": "value:1:bytes id:2:int64",
    "Dot": "contracted:1:*int64",
    "RaggedDot": "dot:1:Dot groups:3:*int64",
    "Convolution": "kernel_inputs:3:int64 input_axes:11:*int64",
    "Window": "axes:1:*WindowAxis",
    "WindowAxis": "size:1:int64 base_dilation:6:int64",
    "Shape": "element_type:2:int32 dimensions:3:*int64 parts:4:*Shape",
    "OpMetadata": "op_name:2:bytes file:3:bytes line:4:int32 frame_id:15:int32",
    "Frames": "files:1:*bytes locations:3:*Location frames:4:*Frame",
    "Location": "file_id:1:int32 line:3:int32",
    "Frame": "location_id:1:int32",
}


@functools.cache
def message_classes() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="decode_prof.proto")
    for name, fields in _SCHEMA.items():
        declared = file.message_type.add(name=name)
        for field_name, number, kind in (field.split(":") for field in fields.split()):
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.lstrip("*")) in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA}


def parse(name: str, content: bytes | memoryview) -> Any:
    try:
        return message_classes()[name].FromString(content)
    except message.DecodeError as error:
        raise DamagedError("part of it is not valid protobuf") from error


def text(content: bytes | memoryview) -> str:
    return str(content, errors="replace")
