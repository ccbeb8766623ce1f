"""MLServer's codecs over REST and gRPC, against the toy models at argv[1]."""

import sys
from urllib.request import urlopen

import grpc
import numpy as np
import pandas as pd
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec, StringCodec
from mlserver.codecs.string import StringRequestCodec
from mlserver.grpc import converters, dataplane_pb2, dataplane_pb2_grpc
from mlserver.types import InferenceResponse, MetadataModelResponse

ADDRESS = sys.argv[1]
stub = dataplane_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(ADDRESS))


def over_rest(model, request):
    body = request.model_dump_json().encode()
    return InferenceResponse.model_validate_json(
        urlopen(f"http://{ADDRESS}/v2/models/{model}/infer", body).read()
    )


def over_grpc(model, request):
    message = converters.ModelInferRequestConverter.from_types(request, model_name=model, model_version=None)
    return converters.ModelInferResponseConverter.to_types(stub.ModelInfer(message))


for send in [over_rest, over_grpc]:
    answer = send("double", NumpyRequestCodec.encode_request(np.float32([[1, 2, 3]])))
    assert NumpyRequestCodec.decode_response(answer).tolist() == [[2, 4, 6]]

    answer = send("vector", NumpyRequestCodec.encode_request(np.float32([1, 2])))
    assert NumpyCodec.decode_output(answer.outputs[0]).tolist() == [1, 2]

    answer = send("lookup", PandasCodec.encode_request(pd.DataFrame({"x": [1, 2]})))
    assert PandasCodec.decode_response(answer)["y"].tolist() == [10, 20]

    answer = send("text", StringRequestCodec.encode_request(["a", "猫"], use_bytes=send is over_grpc))
    assert StringCodec.decode_output(answer.outputs[0]) == ["a", "猫"]

answer = over_rest("vector", NumpyRequestCodec.encode_request(np.float32([1, np.nan])))
np.testing.assert_array_equal(NumpyCodec.decode_output(answer.outputs[0]), [1, np.nan])

rest = MetadataModelResponse.model_validate_json(urlopen(f"http://{ADDRESS}/v2/models/double").read())
assert (
    rest.inputs[0].shape
    == stub.ModelMetadata(dataplane_pb2.ModelMetadataRequest(name="double")).inputs[0].shape
)
print("done")
