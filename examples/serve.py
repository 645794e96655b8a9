"""An exported model as a web service, on this machine's loopback address.

fedmm export runs/birds --out birds-model
pip install -r birds-model/requirements.txt
python serve.py birds-model 8000
curl localhost:8000/predict --json '{"text": "small, with a red crest", "image": "<its file, in base64>"}'

It needs NumPy, Pillow, tokenizers and ONNX Runtime, but neither fedmm nor torch. It runs the folder's
predictor.py, so serve only a folder that you trust. It has no login and no TLS: for other machines, put it
behind a proxy that has both.
"""

import base64
import io
import json
import runpy
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

MOST_BYTES, MOST_CHARACTERS = 20_000_000, 100_000
TOP = 5


def load(folder: Path) -> Any:
    if not (folder / "predictor.py").is_file():
        sys.exit(f"{folder} is not an exported model. Make one with: fedmm export RUN --out DIR")
    try:
        return runpy.run_path(str(folder / "predictor.py"))["Predictor"](folder)
    except ImportError as error:
        sys.exit(f"{error}. Install what the model needs with: pip install -r {folder / 'requirements.txt'}")


def answer(predictor: Any, request: Any) -> dict[str, Any]:
    kinds = {name: about["kind"] for name, about in predictor.model["inputs"].items()}
    if not isinstance(request, dict) or not request.keys() <= kinds.keys():
        raise ValueError(f"Send a JSON object with any of: {', '.join(kinds)}.")
    inputs = {}
    for name, given in request.items():
        values = [each for each in (given if isinstance(given, list) else [given]) if each not in (None, "")]
        if not all(isinstance(each, str | int | float) for each in values):
            raise ValueError(f"Give '{name}' as a string, a number or a list of them.")
        if kinds[name] != "image" and len(str(values)) > MOST_CHARACTERS:
            raise ValueError(f"'{name}' has over {MOST_CHARACTERS:,} characters.")
        # A caller's string must never reach `predict` as a path, or it could name any file on this machine.
        inputs[name] = [*map(decoded, values)] if kinds[name] == "image" else values
    prediction = predictor.predict(**inputs)
    return {
        "labels": prediction.labels,
        "top": dict(sorted(prediction.items(), key=lambda pair: -pair[1])[:TOP]),
        "unfamiliar": prediction.unfamiliar,
        "unfamiliar_inputs": prediction.unfamiliar_inputs,
    }


def decoded(content: str) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(base64.b64decode(content)))
        image.load()
    except (OSError, TypeError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError("An image must be its file's content, in base64.") from error
    return image


def server_for(predictor: Any, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if self.path != "/predict":
                return self.reply(HTTPStatus.NOT_FOUND, {"error": "Post to /predict."})
            if not length.isdecimal() or int(length) > MOST_BYTES:
                return self.reply(HTTPStatus.BAD_REQUEST, {"error": f"Send at most {MOST_BYTES:,} bytes."})
            try:
                self.reply(HTTPStatus.OK, answer(predictor, json.loads(self.rfile.read(int(length)))))
            except ValueError as error:
                self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})

        def reply(self, status: HTTPStatus, content: dict[str, Any]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    server = server_for(load(Path(sys.argv[1])), int(sys.argv[2]) if sys.argv[2:] else 8000)
    print(f"Post to http://127.0.0.1:{server.server_port}/predict", flush=True)
    server.serve_forever()
