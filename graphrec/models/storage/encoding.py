"""The file format of a saved model: safetensors arrays, and a JSON header in the tensor `header`.

This module handles stored names and plain values only. It imports no model class.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from mmap import mmap
from typing import Any

import numpy as np
import safetensors.numpy
from scipy.sparse import csr_array

from graphrec.models.storage.stored_model import FIRST_SCHEMA_VERSION, MEMBERS_FIELD, UNSET, StoredModel

_HEADER_TENSOR, _SCALE_TENSOR, _INDEX_TENSOR = "header", "#scale", "#index"
_CSR_COMPONENTS = ("data", "indices", "indptr")
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its tensor table

type Tensors = dict[str, np.ndarray]


@dataclass(eq=False)
class ModelFile:
    """A model with the vocabularies that it shares with its members."""

    model: StoredModel
    items: list[str]
    attributes: list[tuple[str, str]]


def encode_file(file: ModelFile) -> bytes:
    tensors: Tensors = {}
    header = {"items": file.items, "attributes": file.attributes, **_encode_model(file.model, "", tensors)}
    tensors[_HEADER_TENSOR] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in tensors.items()})


def decode_file(saved: bytes | mmap) -> ModelFile:
    """Decode `saved`. The arrays are copies of `bytes`, and views of an `mmap`."""
    tensors = _map_tensors(saved) if isinstance(saved, mmap) else safetensors.numpy.load(saved)
    header = json.loads(tensors[_HEADER_TENSOR].tobytes())
    return ModelFile(_decode_model(header, "", tensors), header["items"], get_attributes(header))


def read_header(read_range: Callable[[int, int], bytes]) -> dict[str, Any]:
    """Return the JSON header without reading any array. `read_range(start, stop)` returns bytes of the file."""
    data_offset, tensor_table = _read_tensor_table(read_range)
    start, stop = tensor_table[_HEADER_TENSOR]["data_offsets"]
    return json.loads(read_range(data_offset + start, data_offset + stop))


def get_attributes(header: dict[str, Any]) -> list[tuple[str, str]]:
    return [(kind, value) for kind, value in header["attributes"]]


def iter_schema_versions(header: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the kind and schema version of the model in `header` and of every model that it contains."""
    yield header["kind"], header.get("schema_version", FIRST_SCHEMA_VERSION)
    for member in (*header["members"].values(), *header.get("auxiliary", {}).values()):
        yield from iter_schema_versions(member)


def _read_tensor_table(read_range: Callable[[int, int], bytes]) -> tuple[int, dict[str, Any]]:
    data_offset = _LENGTH_BYTES + int.from_bytes(read_range(0, _LENGTH_BYTES), "little")
    return data_offset, json.loads(read_range(_LENGTH_BYTES, data_offset))


def _map_tensors(buffer: mmap) -> Tensors:
    """Return views of `buffer`. safetensors itself always copies."""
    data_offset, tensor_table = _read_tensor_table(lambda start, stop: buffer[start:stop])
    tensors = {}
    for name, entry in tensor_table.items():
        type_code, (start, stop) = entry["dtype"], entry["data_offsets"]
        dtype = "?" if type_code == "BOOL" else f"<{type_code[0].lower()}{int(type_code[1:]) // 8}"
        view = memoryview(buffer)[data_offset + start : data_offset + stop]
        tensors[name] = np.frombuffer(view, dtype).reshape(entry["shape"])
    return tensors


def _encode_model(model: StoredModel, prefix: str, tensors: Tensors) -> dict[str, Any]:
    """Add the arrays of `model` to `tensors` under `prefix`, and return its header."""
    json_values, sparse_shapes, array_names, table_keys, members = {}, {}, [], {}, {}
    for name, value in model.fields.items():
        if value is UNSET:
            continue
        if name == MEMBERS_FIELD:
            members = {
                key: _encode_model(member, f"{prefix}{key}/", tensors) for key, member in value.items()
            }
        elif isinstance(value, csr_array):
            sparse_shapes[name] = [int(size) for size in value.shape]
            tensors |= {f"{prefix}{name}.{key}": getattr(value, key) for key in _CSR_COMPONENTS}
        elif isinstance(value, np.ndarray):
            array_names.append(name)
            tensors[prefix + name] = value
        elif isinstance(value, dict) and any(isinstance(array, np.ndarray) for array in value.values()):
            table_keys[name] = list(value)
            tensors |= {f"{prefix}{name}.{key}": array for key, array in value.items()}
        else:
            json_values[name] = value.item() if isinstance(value, np.generic) else value
    if model.rating_scale is not None:
        tensors[prefix + _SCALE_TENSOR] = model.rating_scale
    if model.ann_index is not None:
        tensors[prefix + _INDEX_TENSOR] = model.ann_index
    return {
        "kind": model.kind,
        "schema_version": model.schema_version,
        "settings": model.settings,
        "fields": sorted(model.fields),
        "end": model.end_time,
        "outlier_times": model.outlier_times,
        "numbers": json_values,
        "sparse": sparse_shapes,
        "arrays": array_names,
        "tables": table_keys,
        "members": members,
        "auxiliary": {
            kind: _encode_model(auxiliary, f"{prefix}#{kind}/", tensors)
            for kind, auxiliary in model.auxiliary_models.items()
        },
        "low_ratings": model.low_ratings,
    }


def _decode_model(header: dict[str, Any], prefix: str, tensors: Tensors) -> StoredModel:
    values = {name: tensors[prefix + name] for name in header["arrays"]} | header["numbers"]
    for name, shape in header["sparse"].items():
        components = tuple(tensors[f"{prefix}{name}.{key}"] for key in _CSR_COMPONENTS)
        values[name] = csr_array(components, shape=tuple(shape))
    for name, keys in header["tables"].items():
        values[name] = {key: tensors[f"{prefix}{name}.{key}"] for key in keys}
    values[MEMBERS_FIELD] = {
        key: _decode_model(member, f"{prefix}{key}/", tensors) for key, member in header["members"].items()
    }
    return StoredModel(
        header["kind"],
        header.get("schema_version", FIRST_SCHEMA_VERSION),
        header["settings"],
        {name: values.get(name, UNSET) for name in header["fields"]},
        header["end"],
        tuple(header.get("outlier_times", ())),  # graph format 1 treated no event as an outlier
        tensors.get(prefix + _SCALE_TENSOR),
        tensors.get(prefix + _INDEX_TENSOR),
        {
            kind: _decode_model(auxiliary, f"{prefix}#{kind}/", tensors)
            for kind, auxiliary in header.get("auxiliary", {}).items()
        },
        (rule[0], tuple(rule[1]), rule[2]) if (rule := header.get("low_ratings")) else None,
    )
