"""`gpu-blur review`: serves the page over all rows, on loopback."""

import asyncio
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from gpu_blur import storage
from gpu_blur.errors import StoreError, UsageError
from gpu_blur.results.marks import write_marks
from gpu_blur.results.stored import StoredResults
from gpu_blur.review.collection import Collection
from gpu_blur.review.handlers import Session, make_application
from gpu_blur.review.page_text import page_data, page_text
from gpu_blur.status import describe
from gpu_blur.storage import PathLike

_MOST_REQUEST_BYTES = 16 * 2**20


def serve_review(
    out: PathLike,
    *,
    port: int = 0,
    marks: PathLike | None = None,
    browser: bool = True,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the results in `out` until interrupted. `on_ready` gets the page's address."""
    results = StoredResults(out)
    marks_path = storage.absolute(marks) if marks else results.marks_path
    if marks and (not marks_path.endswith(".csv") or storage.is_inside(marks_path, results.path)):
        raise UsageError("--marks must end in .csv, and lie outside OUT")
    collection = Collection(results, marks_path)
    try:
        if not storage.exists(marks_path):
            write_marks(marks_path, {})
    except (OSError, StoreError) as error:
        raise UsageError(
            f"marks cannot be saved in {marks_path} ({describe(error)}); choose a file with --marks"
        ) from error
    data = page_data(results, collection.overview) | {"marksPath": storage.as_text(marks_path)}
    image_key = results.record.image_key if results.record else None
    session = Session(collection, page_text(data, is_served=True), image_key)
    try:
        sockets = bind_sockets(port, "127.0.0.1")
    except OSError as error:
        raise UsageError(f"port {port} cannot be used: {describe(error)}") from error
    address = f"http://127.0.0.1:{sockets[0].getsockname()[1]}/{session.token}/"

    async def serve() -> None:
        server = HTTPServer(make_application(session), max_body_size=_MOST_REQUEST_BYTES)
        server.add_sockets(sockets)
        await asyncio.Event().wait()

    # A notebook has an event loop on this thread already.
    loop = asyncio.new_event_loop()
    serving = threading.Thread(target=loop.run_forever, daemon=True)
    serving.start()
    running = asyncio.run_coroutine_threadsafe(serve(), loop)
    try:
        with tempfile.TemporaryDirectory() as private:
            on_ready(address)
            if browser and (
                sys.platform == "darwin"
                or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
            ):
                # Any user can read a command line, so the token goes by way of a private file.
                (link := Path(private, "review.html")).write_text(
                    f'<meta http-equiv="refresh" content="0; url={address}">'
                )
                webbrowser.open(link.as_uri())
            running.result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        serving.join()  # A mark that is being saved is finished first.
        session.drawing.shutdown(wait=False, cancel_futures=True)
        for socket in sockets:
            socket.close()
