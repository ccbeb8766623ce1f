"""KServe's REST client in V1 and V2, and its gRPC client, against the toy models at argv[1]."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

ADDRESS = sys.argv[1]
URL = f"http://{ADDRESS}"


def request(model, array, datatype, binary):
    tensor = InferInput("x", list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model_name=model, infer_inputs=[tensor], request_id="7")


async def exercise(infer):
    for binary in [False, True]:
        answer = await infer(request("double", np.float32([[1, 2, 3]]), "FP32", binary))
        assert (answer.id, answer.outputs[0].as_numpy().tolist()) == ("7", [[2, 4, 6]])
        answer = await infer(request("text", np.array([b"a", b"bc"], object), "BYTES", binary))
        assert answer.outputs[0].as_numpy().tolist() in ([b"a", b"bc"], ["a", "bc"])
    answer = await infer(request("vector", np.float32([np.nan, -np.inf]), "FP32", binary=True))
    np.testing.assert_array_equal(answer.outputs[0].as_numpy(), [np.nan, -np.inf])


async def main():
    v1 = InferenceRESTClient()
    assert await v1.is_server_live(URL) and await v1.is_model_ready(URL, "double")
    assert await v1.infer(URL, {"instances": [[1, 2, 3]]}, model_name="double") == {
        "predictions": [[2, 4, 6]]
    }

    v2 = InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await v2.is_server_live(URL) and await v2.is_server_ready(URL)
    assert await v2.is_model_ready(URL, "double") and not await v2.is_model_ready(URL, "unknown")
    await exercise(lambda request: v2.infer(URL, request, model_name=request.model_name))

    async with InferenceGRPCClient(ADDRESS) as grpc:
        assert await grpc.is_server_live() and await grpc.is_server_ready()
        assert await grpc.is_model_ready("double")
        await exercise(grpc.infer)
    print("done")


asyncio.run(main())
