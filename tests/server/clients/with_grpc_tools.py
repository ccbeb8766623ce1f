"""gRPC's own health and reflection clients, against the toy models at argv[1]."""

import sys

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

SERVICE = "inference.GRPCInferenceService"
channel = grpc.insecure_channel(sys.argv[1])

health, states = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckResponse
assert health.Check(health_pb2.HealthCheckRequest()).status == states.SERVING
assert next(health.Watch(health_pb2.HealthCheckRequest(service=SERVICE))).status == states.SERVING
assert next(health.Watch(health_pb2.HealthCheckRequest(service="other"))).status == states.SERVICE_UNKNOWN

# A request that is built from nothing but what the server says of itself.
database = ProtoReflectionDescriptorDatabase(channel)
assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
method = DescriptorPool(database).FindServiceByName(SERVICE).FindMethodByName("ModelInfer")
Request, Response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
infer = channel.unary_unary(f"/{SERVICE}/ModelInfer", Request.SerializeToString, Response.FromString)
tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "contents": {"fp32_contents": [1, 2, 3]}}
answer = infer(
    Request(model_name="double", inputs=[tensor], parameters={"binary_data_output": {"bool_param": False}})
)
assert answer.outputs[0].contents.fp32_contents == [2, 4, 6]
print("done")
