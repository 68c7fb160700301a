"""MCP servers on loopback, in a thread."""

import contextlib
import http.client
import socket
import threading
import time
from urllib.parse import urlsplit

import uvicorn
from starlette.responses import Response


@contextlib.contextmanager
def hosted(app, port=0):
    """Gives the origin."""
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, interface="asgi3", timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", port)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        while not web.started and thread.is_alive():
            time.sleep(0.01)
        try:
            yield origin
        finally:
            web.should_exit = True
            thread.join()


def only_modern(app):
    """Refuses the handshake of the protocols before 2026-07-28."""

    async def refusing(scope, receive, send):
        if scope["type"] == "http" and b"mcp-method" not in dict(scope["headers"]):
            return await Response(status_code=400)(scope, receive, send)
        return await app(scope, receive, send)

    return refusing


def browser(url):
    """A person who agrees at once. Gives the address to which the sign-in page redirects."""
    assert urlsplit(url).hostname in ("127.0.0.1", "localhost")
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/" + url.split("/", 3)[3])
        return connection.getresponse().headers["Location"]
