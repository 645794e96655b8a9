"""A finished run as a web service, on this machine's loopback address.

python serve.py runs/birds 8000
curl localhost:8000/predict --json '{"text": "small, with a red crest", "image": "<its file, in base64>"}'

It has no login and no TLS. For other machines, put it behind a proxy that has both.
"""

import base64
import io
import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from PIL import Image

import fedmm

MOST_BYTES = 20_000_000
TOP = 5


def answer(run: fedmm.Run, request: Any) -> dict[str, Any]:
    if not isinstance(request, dict) or not request.keys() <= {"image", "text", "client"}:
        raise fedmm.UserError("Send a JSON object with an image, a text or both, and perhaps a client.")
    # A caller's string must never reach `predict` as a path, or it could name any file on this machine.
    picture = None
    if request.get("image"):
        try:
            picture = Image.open(io.BytesIO(base64.b64decode(request["image"])))
            picture.load()
        except (OSError, TypeError, ValueError, Image.DecompressionBombError) as error:
            raise fedmm.UserError("The image is not a picture's file in base64.") from error
    prediction = run.predict(picture, request.get("text"), client=request.get("client"))
    likeliest = sorted(prediction.probabilities.items(), key=lambda pair: -pair[1])[:TOP]
    return {"labels": prediction.labels, "probability": prediction.probability, "top": dict(likeliest)}


def server_for(run: fedmm.Run, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if self.path != "/predict":
                return self.reply(HTTPStatus.NOT_FOUND, {"error": "Post to /predict."})
            if not length.isdecimal() or int(length) > MOST_BYTES:
                return self.reply(HTTPStatus.BAD_REQUEST, {"error": f"Send at most {MOST_BYTES:,} bytes."})
            try:
                self.reply(HTTPStatus.OK, answer(run, json.loads(self.rfile.read(int(length)))))
            except (fedmm.UserError, ValueError) as error:
                self.reply(HTTPStatus.BAD_REQUEST, {"error": str(error)})

        def reply(self, status: HTTPStatus, content: dict[str, Any]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    server = server_for(fedmm.load(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8000)
    print(f"Post to http://127.0.0.1:{server.server_port}/predict", flush=True)
    server.serve_forever()
