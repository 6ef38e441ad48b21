"""A back end on loopback that answers as each make of server does, with no model."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from systemone.config.catalog import PromptFormat
from tests.fakes import byte_chat

CHAT = byte_chat(PromptFormat())
OWNERS = {"vllm": "vllm", "llama.cpp": "llamacpp", "ollama": "library", "other": "someone"}


def token_id(text):
    return CHAT.encode([text])[0][0]


class BackEnd(ThreadingHTTPServer):
    """Tests steer it through `probabilities`, `weights`, `fault` and `seconds`."""

    def __init__(self, make, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.make, self.url = make, f"http://127.0.0.1:{self.server_port}/v1"
        # Of the next token. Twenty others come between B and C.
        others = dict.fromkeys("abcdefghijklmnopqrst", 0.002)
        self.probabilities = {" A": 0.9, " B": 0.05, **others, " C": 0.001, "A": 0.0001}
        self.weights, self.tokens_a_message = "first", 2
        # A status, a body and headers for every completion.
        self.fault = None
        self.seconds = 0
        self.completions, self.running, self.most_running, self.sockets = [], 0, 0, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for it in self.sockets:
            if it.fileno() >= 0:
                it.shutdown(2)

    def handle_error(self, request, client_address):
        """A client that has hung up."""

    def answer(self, path, body):
        match path, self.make:
            case "/v1/models", _:
                listed = {"id": "m:latest", "owned_by": OWNERS[self.make], "root": self.weights}
                if self.make != "ollama":
                    listed |= {"id": "m", "max_model_len": 2_000}
                return {"data": [listed]}
            case "/props?model=m", "llama.cpp":
                return {"model_path": f"/{self.weights}.gguf", "modalities": {"vision": True}}
            case "/apply-template", "llama.cpp":
                return {
                    "prompt": "".join(f"<|im_start|>{it['content']}" for it in body["messages"])
                }
            case "/api/tags", "ollama":
                return {"models": [{"name": "m:latest", "digest": self.weights}]}
            case "/tokenize", "vllm":
                return {"tokens": CHAT.encode([body["prompt"]])[0]}
            case "/tokenize", "llama.cpp":
                ids = CHAT.encode([body["content"]])[0]
                return {"tokens": [{"id": it, "piece": CHAT.decode([it])} for it in ids]}
            case "/api/chat", "ollama":
                top, tokens = self._top(body), self.tokens_a_message * len(body["messages"])
                return {
                    "message": {},
                    "logprobs": [{"top_logprobs": top}],
                    "prompt_eval_count": tokens,
                }
            case "/v1/completions", "vllm":
                top = {it["token"]: it["logprob"] for it in self._top(body)}
                return {"choices": [{"logprobs": {"top_logprobs": [top]}}]}
            case "/v1/chat/completions" | "/v1/completions", _:
                key = "top_probs" if body.get("post_sampling_probs") else "top_logprobs"
                return {"choices": [{"logprobs": {"content": [{key: self._top(body)}]}}]}

    def _top(self, body):
        bias = dict(body.get("logit_bias", ()))
        weights = {t: p * math.exp(bias.get(token_id(t), 0)) for t, p in self.probabilities.items()}
        ranked = sorted(weights, key=weights.get, reverse=True)
        kept = ranked[: body.get("top_logprobs") or body["logprobs"]]
        if self.make == "vllm" and (wanted := body.get("logprob_token_ids")):
            kept = [it for it in ranked if it == ranked[0] or token_id(it) in wanted]
        if body.get("post_sampling_probs"):
            total = sum(map(weights.get, kept))
            return [{"id": token_id(it), "token": it, "prob": weights[it] / total} for it in kept]
        as_id = body.get("return_tokens_as_token_ids")
        return [
            {"token": f"token_id:{token_id(it)}" if as_id else it, "logprob": math.log(weights[it])}
            | ({"id": token_id(it)} if self.make == "llama.cpp" else {})
            for it in kept
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.server.sockets.append(self.request)

    def do_GET(self):
        self._reply(None)

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.path in ("/tokenize", "/apply-template"):
            return self._reply(body)
        server.completions.append(body | {"key": self.headers["Authorization"]})
        server.running += 1
        server.most_running = max(server.most_running, server.running)
        time.sleep(server.seconds)
        server.running -= 1
        self._send(*server.fault) if server.fault else self._reply(body)

    def _reply(self, body):
        answer = self.server.answer(self.path, body)
        self._send(200 if answer else 404, answer)

    def _send(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
