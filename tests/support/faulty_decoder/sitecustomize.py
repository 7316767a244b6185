"""Makes the JPEG decoder crash, hang or dawdle on files that end in a certain word."""

import ctypes
import time

import simplejpeg

_decode = simplejpeg.decode_jpeg


def decode_jpeg(data, *arguments, **options):
    if data.endswith(b"CRASH"):
        ctypes.string_at(0)
    time.sleep(3600 if data.endswith(b"HANG") else 0.02 if data.endswith(b"SLOW") else 0)
    return _decode(data, *arguments, **options)


simplejpeg.decode_jpeg = decode_jpeg
