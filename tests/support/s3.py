"""A moto S3 server on loopback."""

import logging
import os
import secrets
from contextlib import contextmanager
from threading import Thread

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class Server:
    def __init__(self):
        self._app = DomainDispatcherApplication(create_backend_app)
        self.before_request = lambda environ: None  # may return an HTTP status to fail with
        self.http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
        )

    def _serve(self, environ, start_response):
        if status := self.before_request(environ):
            start_response(status, [("Content-Length", "0")])
            return [b""]
        return self._app(environ, start_response)

    def new_bucket(self):
        self.before_request = lambda environ: None
        name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def put(self, uri, data):
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=data)


@contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    os.environ["AWS_ENDPOINT_URL"] = server.url
    Thread(target=server.http.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.http.shutdown()
