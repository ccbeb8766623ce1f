"""One request to the model `m`, in the Open Inference Protocol over REST or gRPC."""

import json
import re
import struct
import urllib.request
from dataclasses import dataclass

import grpc
import numpy as np
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from .workloads import Tensors, Workload

REST_PATH = "/v2/models/m/infer"
GRPC_PATH = "/inference.GRPCInferenceService/ModelInfer"
HEADER_LENGTH = "Inference-Header-Content-Length"
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Request:
    body: bytes
    headers: dict[str, str]


def rest_request(workload: Workload) -> Request:
    tensors = [
        {"name": name, "shape": array.shape, "datatype": np_to_triton_dtype(array.dtype)}
        | ({"data": array.ravel().tolist()} if workload.is_small else binary_size(array.nbytes))
        for name, array in workload.inputs.items()
    ]
    if workload.is_small:
        return Request(json.dumps({"inputs": tensors}).encode(), {"Content-Type": "application/json"})
    head = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    body = head + b"".join(array.tobytes() for array in workload.inputs.values())
    return Request(body, {HEADER_LENGTH: str(len(head)), "Content-Type": "application/octet-stream"})


def rest_message(request: Request) -> bytes:
    """As it goes over the connection."""
    headers = {"Host": "127.0.0.1", "Content-Length": len(request.body), **request.headers}
    head = "".join(f"{header}: {value}\r\n" for header, value in headers.items())
    return f"POST {REST_PATH} HTTP/1.1\r\n{head}\r\n".encode() + request.body


def content_length(head: bytes) -> int:
    return int(re.findall(rb"\ncontent-length: (\d+)", head.lower())[0])


def binary_size(size: int) -> dict[str, dict[str, int]]:
    return {"parameters": {"binary_data_size": size}}


def rest_call(port: int, request: Request) -> Tensors:
    url = f"http://127.0.0.1:{port}{REST_PATH}"
    with LOOPBACK.open(urllib.request.Request(url, request.body, request.headers), timeout=60) as response:
        reply = response.read()
        offset = int(response.headers.get(HEADER_LENGTH, len(reply)))
    outputs = {}
    for tensor in json.loads(reply[:offset])["outputs"]:
        dtype = triton_to_np_dtype(tensor["datatype"])
        size = (tensor.get("parameters") or {}).get("binary_data_size", 0)
        binary, offset = reply[offset : offset + size], offset + size
        outputs[tensor["name"]] = np.frombuffer(binary, dtype) if size else np.array(tensor["data"], dtype)
    return outputs


def grpc_message(workload: Workload) -> bytes:
    message = ModelInferRequest(model_name="m")
    for name, array in workload.inputs.items():
        message.inputs.add(name=name, shape=array.shape, datatype=np_to_triton_dtype(array.dtype))
        message.raw_input_contents.append(array.tobytes())
    return bytes(message.SerializeToString())


def grpc_request(workload: Workload) -> Request:
    message = grpc_message(workload)
    framed = struct.pack(">BI", 0, len(message)) + message
    return Request(framed, {"content-type": "application/grpc", "te": "trailers"})


def grpc_call(port: int, workload: Workload) -> tuple[Tensors, int]:
    """The outputs, and how many bytes their frame takes."""
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(GRPC_PATH)(grpc_message(workload), timeout=60, wait_for_ready=True)
    response = ModelInferResponse.FromString(reply)
    outputs = {
        tensor.name: np.frombuffer(raw, triton_to_np_dtype(tensor.datatype))
        for tensor, raw in zip(response.outputs, response.raw_output_contents, strict=True)
    }
    return outputs, 5 + len(reply)
