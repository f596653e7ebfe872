"""The gateway as a web service.

FILECACHE_STATUS_DIR=/tmp/gateway gunicorn --workers 3 examples.gateway.wsgi:application
curl 'localhost:8000/work/user-2'
filecache status /tmp/gateway
"""

import functools

from .app import Gateway

gateway_for = functools.cache(Gateway)


def application(environ, start_response):
    profile, _, user = environ["PATH_INFO"].strip("/").partition("/")
    try:
        if profile not in ("main", "work"):
            raise PermissionError("no such profile")
        status, text = "200 OK", gateway_for(profile).handle(user)[0]
    except PermissionError:
        status, text = "403 Forbidden", "refused"
    start_response(status, [("Content-Type", "text/plain")])
    return [text.encode()]
