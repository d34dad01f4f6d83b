"""A loopback stand-in for the OpenAI and DashScope APIs, after their documented protocols."""

import base64
import http.server
import io
import json
import threading
import zlib

import numpy as np
from PIL import Image


def picture(*seed, blank=False):
    rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))
    pixels = rng.integers(1 if blank else 256, size=(6, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((64, 64)).save(png := io.BytesIO(), "png")
    return png.getvalue()


def opened(data_url):
    return Image.open(io.BytesIO(base64.b64decode(data_url.split(",")[1])))


class FakeService:
    """`script[kind]` lists what goes wrong with the next requests of that kind; None is success."""

    def __init__(self, serve):
        self.log, self.script, self.tasks, self.lock = [], {}, {}, threading.Lock()
        self.answer_with_url = False
        service = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(
                    self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"
                )
                with service.lock:
                    status, answer = service.respond(self.path, self.headers, body)
                if status is None:  # hang up
                    return
                data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After", "0")
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.url = serve(Handler)

    def requests(self, kind):
        return [(headers, body) for seen, headers, body in self.log if seen == kind]

    def respond(self, path, headers, body):
        kinds = {
            "/v1/chat/completions": "chat",
            "/v1/images/generations": "images",
            "/api/v1/services/aigc/multimodal-generation/": "direct",
            "/api/v1/services/aigc/": "submit",
            "/api/v1/tasks/": "poll",
            "/api/v1/services/embeddings/multimodal-embedding/multimodal-embedding": "embed",
            "/files/": "file",
        }
        kind = next(kind for part, kind in kinds.items() if part in path)
        self.log.append((kind, headers, body))
        fault = self.script[kind].pop(0) if self.script.get(kind) else None
        if fault == "hang up":
            return None, None
        if kind == "submit" and body["model"].startswith(("qwen-image-max", "qwen-image-2")):
            fault = 403, "AccessDenied"  # they take no tasks
        if isinstance(fault, tuple):  # status, code, and perhaps type
            error = dict(zip(("code", "type"), fault[1:], strict=False))
            error["message"] = f"Refused {headers['Authorization']}"
            return fault[0], {"error": error} if kind in ("chat", "images") else error
        return 200, getattr(self, kind)(path.rpartition("/")[2], body, fault)

    def chat(self, _, body, fault):
        question = body["messages"][0]["content"][1]["text"]
        answer = "1. Worn\n2. Shiny" if "List" in question else "A grey boot."
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": answer}}]}

    def images(self, _, body, fault):
        number = len(self.requests("images"))
        if fault == "empty":
            return {"created": 0, "data": []}
        if self.answer_with_url:
            return {"created": 0, "data": [{"url": fault or f"{self.url}/files/{number}"}]}
        data = b"no image" if fault == "junk" else picture(number, blank=fault == "blank")
        return {"created": 0, "data": [{"b64_json": base64.b64encode(data).decode()}]}

    def submit(self, _, body, fault):
        self.tasks[task := f"task-{len(self.tasks)}"] = body, fault
        return {"request_id": "r", "output": {"task_id": task, "task_status": "PENDING"}}

    def direct(self, _, body, fault):
        content = [{"image": f"{self.url}/files/{body['parameters']['seed']}"}]
        return {"request_id": "r", "output": {"choices": [{"message": {"content": content}}]}}

    def poll(self, task, _, fault):
        body, outcome = self.tasks[task]
        url = f"{self.url}/files/{body['parameters']['seed']}"
        output = {"task_status": "SUCCEEDED", "results": [{"url": url}]}
        if "messages" in body["input"]:
            output = {
                "task_status": "SUCCEEDED",
                "choices": [{"message": {"content": [{"image": url}]}}],
            }
        if outcome:
            output = {"task_status": "FAILED", "code": outcome, "message": "No."}
        return {
            "request_id": "r",
            "output": {"task_id": task} | ({"task_status": fault} if fault else output),
        }

    def embed(self, _, body, fault):
        images = [np.asarray(opened(item["image"])) for item in body["input"]["contents"]]
        rows = [
            {"index": i, "type": "image", "embedding": [x.mean(), 100]}
            for i, x in enumerate(images)
        ]
        return {"request_id": "r", "output": {"embeddings": rows[::-1][fault == "short" :]}}

    def file(self, name, _, fault):
        return picture(name)
