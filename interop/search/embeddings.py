"""An OpenAI-compatible embeddings endpoint with a real small model: `embeddings.py PORT`.

`embeddings.py --download` fetches the model into this environment. Serving reads only that copy,
so that the tests stay on loopback.
"""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
FOLDER = Path(sys.prefix, "model")
WEIGHTS, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
# This is where sentence-transformers cuts a text for this model.
MAX_TOKENS = 256


class Model:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(str(FOLDER / TOKENIZER))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            FOLDER / WEIGHTS, options, providers=["CPUExecutionProvider"]
        )
        # The lock is held for one text, so a query does not wait for a whole batch of cards.
        self.lock = Lock()

    def embed(self, text: str) -> tuple[list[float], int]:
        """Returns the vector and the number of tokens. A text alone has no padding to mask."""
        with self.lock:
            ids = np.array([self.tokenizer.encode(text).ids], dtype=np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return (mean / np.linalg.norm(mean)).tolist(), ids.size


def texts_of(request: Any) -> list[str]:
    given = request.get("input") if isinstance(request, dict) else None
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not texts or not all(isinstance(it, str) for it in texts):
        raise ValueError("input must be a string or a list of strings")
    if request.get("encoding_format", "float") != "float":
        raise ValueError("encoding_format must be float")
    return texts


class Handler(BaseHTTPRequestHandler):
    model: Model

    def do_GET(self) -> None:
        if self.path != "/ready":
            return self.refuse(HTTPStatus.NOT_FOUND, "no such path")
        self.answer(HTTPStatus.OK, {"model": MODEL})

    def do_POST(self) -> None:
        if self.path != "/v1/embeddings":
            return self.refuse(HTTPStatus.NOT_FOUND, "no such path")
        try:
            texts = texts_of(json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0))))
        except ValueError as error:
            return self.refuse(HTTPStatus.BAD_REQUEST, str(error))
        vectors, counts = zip(*map(self.model.embed, texts), strict=True)
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": sum(counts), "total_tokens": sum(counts)}
        self.answer(HTTPStatus.OK, {"object": "list", "data": data, "model": MODEL, "usage": usage})

    def refuse(self, status: HTTPStatus, message: str) -> None:
        self.answer(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def answer(self, status: HTTPStatus, value: dict[str, Any]) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    match sys.argv[1:]:
        case ["--download"]:
            for name in (WEIGHTS, TOKENIZER):
                hf_hub_download(MODEL, name, local_dir=FOLDER)
        case [port] if port.isdigit():
            Handler.model = Model()
            ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
