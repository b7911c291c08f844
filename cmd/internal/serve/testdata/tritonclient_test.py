"""Drives bin/kiln serve with NVIDIA's own client. `make test-serve` runs it."""

import itertools
import json
import tempfile
import unittest
import urllib.request
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import tritonclient.http as triton
from onnx.reference import ReferenceEvaluator
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

DIGITS = "models/digits.onnx"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SAMPLES: dict[str, Any] = {
    **{name: np.array([[np.iinfo(name).min, np.iinfo(name).max]], name) for name in INTEGERS},
    **{
        name: np.array([[0.1, -0.0, 65000], [np.nan, np.inf, -np.inf]], dtype)
        for name, dtype in [
            ("float16", np.float16),
            ("bfloat16", ml_dtypes.bfloat16),
            ("float", np.float32),
            ("double", np.float64),
        ]
    },
    "bool": np.array([[True], [False]]),
    "string": np.array([[b"", 'NaN "é"\0'.encode()]], object),
}
GRAPHS = {
    **{name: f"({name}[n, m] x) => ({name}[n, m] y) {{ y = Identity(x) }}" for name in SAMPLES},
    "tens": """(int64[n, m] x) => (int64[n, m] y) <int64[4] table = {0, 10, 20, 30}>
        { y = Gather(table, x) }""",
    "pets": """(float[n, 2] x) => (seq(map(string, float)) y)
        { y = ai.onnx.ml.ZipMap <classlabels_strings = ["cat", "dog"]> (x) }""",
}


def inputs(array: Any, name: str = "x", binary: bool = True) -> list[Any]:
    """Return the inputs of a request that has one."""
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, binary_data=binary)]


class ServeTest(unittest.TestCase):
    """Each test has a server of its own."""

    def serve(self, *flags: str) -> Any:
        """Start a server with every model, and return its client."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, graph in GRAPHS.items():
            text = f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g {graph}'
            onnx.save(onnx.parser.parse_model(text), folder / f"{name}.onnx")
        command = ["bin/kiln", "serve", "--listen=127.0.0.1:0", *flags, DIGITS]
        command += map(str, folder.iterdir())
        server = self.enterContext(Popen(command, stdout=PIPE, stderr=PIPE, text=True))

        def check_exit() -> None:
            _, messages = server.communicate()
            self.assertEqual(server.returncode, 0, messages)

        self.addCleanup(check_exit)
        self.addCleanup(server.terminate)
        assert server.stdout
        self.address = server.stdout.readline().strip().removeprefix("listening on http://")
        return self.enterContext(triton.InferenceServerClient(self.address, concurrency=16))

    def test_health_and_metadata(self) -> None:
        """The client's questions about the server and its models."""
        client = self.serve()
        self.assertTrue(client.is_server_live() and client.is_server_ready())
        self.assertTrue(client.is_model_ready("digits") and client.is_model_ready("digits", "1"))
        self.assertFalse(client.is_model_ready("none") or client.is_model_ready("digits", "2"))
        self.assertEqual(client.get_server_metadata()["extensions"], ["binary_tensor_data"])
        self.assertEqual(
            client.get_model_metadata("digits", "1")["inputs"],
            [{"name": "pixels", "datatype": "FP32", "shape": [-1, 1, 8, 8]}],
        )

    def test_every_datatype_returns_bit_for_bit(self) -> None:
        """Each way in JSON and in binary, except that the client has BF16 only in binary."""
        client = self.serve()
        for name, sends, takes in itertools.product(SAMPLES, (True, False), (True, False)):
            if name == "bfloat16" and not (sends and takes):
                continue
            with self.subTest(name, binary_input=sends, binary_output=takes):
                x, wanted = SAMPLES[name], [triton.InferRequestedOutput("y", binary_data=takes)]
                y = client.infer(name, inputs(x, binary=sends), outputs=wanted).as_numpy("y")
                self.assertEqual((y.dtype, y.shape), (x.dtype, x.shape))
                if name == "string":
                    self.assertEqual([s if takes else s.encode() for s in y.flat], list(x.flat))
                else:
                    self.assertEqual(y.tobytes(), x.tobytes())

    def test_a_real_model_with_compression(self) -> None:
        """The results are those of ONNX's reference evaluator."""
        client = self.serve()
        x = np.random.default_rng(0).uniform(0, 16, (256, 1, 8, 8)).astype(np.float32)
        want: Any = ReferenceEvaluator(DIGITS).run(["probabilities"], {"pixels": x})
        for binary, algorithm in itertools.product((True, False), (None, "gzip", "deflate")):
            result = client.infer(
                "digits",
                inputs(x, "pixels", binary),
                model_version="1",
                request_id="r-7",
                request_compression_algorithm=algorithm,
                response_compression_algorithm=algorithm,
            )
            np.testing.assert_allclose(result.as_numpy("probabilities"), want[0], 1e-3, 1e-5)
            self.assertEqual(result.get_response()["id"], "r-7")

    def test_zipmap_is_a_table_with_labels(self) -> None:
        """What scikit-learn's classifiers end in."""
        x = np.array([[0.25, 0.75]], np.float32)
        result = self.serve().infer("pets", inputs(x))
        np.testing.assert_array_equal(result.as_numpy("y"), x)
        self.assertEqual(json.loads(result.get_output("y")["parameters"]["labels"]), ["cat", "dog"])

    def test_refusals_reach_the_caller(self) -> None:
        """Even when the client is still sending."""
        client = self.serve("--max-body=1MiB")
        large, classes = np.zeros((4096, 1024), np.int64), triton.InferRequestedOutput("y", True, 3)
        for model, x, outputs, message in [
            ("none", large, None, r"\[404\] there is no model"),
            ("tens", large, None, r"\[413\] .*--max-body"),
            ("tens", SAMPLES["float"], None, r'\[400\] input "x": wrong element type'),
            ("float", SAMPLES["float"], [classes], r"\[400\] .*classification"),
        ]:
            with self.assertRaisesRegex(InferenceServerException, message):
                client.infer(model, inputs(x), outputs=outputs)
        self.assertTrue(client.is_server_ready())

    def test_a_bad_request_in_a_batch_fails_alone(self) -> None:
        """The delay is so long that only a full batch runs."""
        client = self.serve("--batch=4", "--batch-delay=1h")
        calls = {i: client.async_infer("tens", inputs(np.array([[i]]))) for i in (1, 99, 2, 3)}
        with self.assertRaisesRegex(InferenceServerException, r"\[400\] .*Gather.*99"):
            calls.pop(99).get_result()
        for i, call in calls.items():
            self.assertEqual(call.get_result().as_numpy("y").tolist(), [[10 * i]])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address}/metrics") as page:
            self.assertIn(b'kiln_batch_size_sum{model="tens"} 8\n', page.read())


if __name__ == "__main__":
    unittest.main()
