"""The requests that the review page makes. An image is asked for by its row, never by a path."""

import asyncio
import hmac
import json
import secrets
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tornado.web import Application, HTTPError, RequestHandler

from gpu_blur.concurrency import usable_cores
from gpu_blur.decode.formats import Family, family_of
from gpu_blur.errors import GpuBlurError
from gpu_blur.review import pictures
from gpu_blur.review.collection import LABELS, Collection, Numbers, Query
from gpu_blur.review.reading import read_images
from gpu_blur.status import Rejected, Status, describe

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_VIEWS_KEPT, _UNDO_STEPS, _MOST_CARDS = 16, 20, 500
_LARGEST_SIDE = 2**15
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass
class Session:
    """The state of one server."""

    collection: Collection
    page: bytes
    image_key: str | None
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    # A view keeps its rows while marks change, so that the gallery does not shift under the user.
    views: dict[str, Numbers] = field(default_factory=dict)
    undo: deque[Any] = field(default_factory=lambda: deque(maxlen=_UNDO_STEPS))
    drawing: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(min(usable_cores(), 6))
    )


class _Guarded(RequestHandler):
    """Other users of this machine and other web pages can reach the port too."""

    def initialize(self, session: Session) -> None:
        self.session = session

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        request = self.request
        # Any port will do, since an SSH tunnel may use another.
        is_local = "Host" in request.headers and request.host_name in _LOOPBACK
        is_own_page = request.headers.get("Origin", own := f"http://{request.host}") == own
        token = request.path[1:].partition("/")[0]
        if not (
            is_local
            and is_own_page
            and hmac.compare_digest(token.encode(), self.session.token.encode())
        ):
            raise HTTPError(403, reason="Use the whole address that gpu-blur review printed")

    def log_exception(self, *_: Any) -> None:
        pass  # The page shows it.

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        if isinstance(error, ValueError | TypeError | LookupError):
            self.set_status(400)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(self._reason if isinstance(error, HTTPError) else describe(error))

    def rows(self, numbers: list[int]) -> Numbers:
        if not all(type(own) is int and 0 <= own < len(self.session.collection) for own in numbers):
            raise HTTPError(404, reason="No such image")
        return np.array(numbers, np.int32)

    def view(self, name: str) -> Numbers:
        if name not in self.session.views:
            raise HTTPError(410, reason="This view has expired; reload the page")
        return self.session.views[name]


class _NotFound(_Guarded):
    def prepare(self) -> None:
        super().prepare()
        raise HTTPError(404)


class _Page(_Guarded):
    def get(self) -> None:
        self.finish(self.session.page)


class _Views(_Guarded):
    def post(self) -> None:
        session, name = self.session, secrets.token_hex(6)
        session.collection.refresh_marks()
        rows = session.collection.select(Query(**json.loads(self.request.body)))
        session.views = dict(list(session.views.items())[-_VIEWS_KEPT:]) | {name: rows}
        self.finish({"view": name, "total": len(rows)})


class _Cards(_Guarded):
    def post(self) -> None:
        asked = json.loads(self.request.body)
        rows = self.view(asked["view"])[asked["start"] :][: min(asked["count"], _MOST_CARDS)]
        self.finish({"cards": self.session.collection.cards(rows)})


class _Marks(_Guarded):
    """Makes a change, if one is asked for. Answers with the counts, and the marks of `shown`."""

    def post(self) -> None:
        asked, collection, undo = (
            json.loads(self.request.body),
            self.session.collection,
            self.session.undo,
        )
        shown = self.rows(asked.get("shown", []))
        if "label" in asked:
            rows = self.view(asked["view"]) if "view" in asked else self.rows(asked["ids"])
            undo.append(collection.mark([(rows, LABELS[LABELS.index(asked["label"])])]))
        elif asked.get("undo") and undo:
            collection.mark(undo[-1])
            undo.pop()
        collection.refresh_marks()
        self.finish(collection.marked_counts() | {"shown": list(map(collection.marks_of, shown))})


class _Picture(_Guarded):
    _is_abandoned = False

    def on_connection_close(self) -> None:
        self._is_abandoned = True

    async def get(self, number: str, kind: str) -> None:
        (row,) = self.rows([int(number)])
        try:
            data = await asyncio.wrap_future(
                self.session.drawing.submit(self._draw, int(row), kind)
            )
        except (Rejected, GpuBlurError, OSError) as error:
            self.set_status(410)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.finish(describe(error))
            return
        self.set_header("Content-Type", "image/png" if kind == "map" else "image/jpeg")
        self.set_header(
            "Cache-Control", "private, max-age=86400"
        )  # The token is new at each start.
        self.finish(data)

    def _draw(self, number: int, kind: str) -> bytes:
        collection = self.session.collection
        entry, card = collection.locate(number)
        if card["status"] not in (Status.OK, Status.BLANK):  # It may be one that crashes a decoder.
            raise Rejected(Status(card["status"]), card["error"])
        found = read_images(
            entry,
            [(card["member"], card["occurrence"])],
            self.session.image_key,
            lambda name: collection.rank_in(card["path"])(name),
            lambda: self._is_abandoned,
        )
        _, content = next(found, (None, Rejected(Status.MISSING, "it has changed since scoring")))
        if kind == "map":
            return pictures.map_of(content)
        if kind == "full" and isinstance(content, bytes) and family_of(content[:16]) is Family.JPEG:
            return content
        width, height = (_LARGEST_SIDE,) * 2 if kind == "full" else map(int, kind.split("x"))
        return pictures.fitted(content, card, (width, height))


def make_application(session: Session) -> Application:
    """Return the routes, all below the token."""
    routes = {
        "": _Page,
        "views": _Views,
        "cards": _Cards,
        "marks": _Marks,
        r"pictures/(\d{1,10})/(map|full|[1-9]\d{0,4}x[1-9]\d{0,4})": _Picture,
    }
    return Application(
        [(f"/[^/]*/{path}", handler, {"session": session}) for path, handler in routes.items()],
        default_handler_class=_NotFound,
        default_handler_args={"session": session},
        log_function=lambda _: None,
    )
