"""Who a request comes from.  THIS IS THE FILE TO REPLACE with your application's own sign-in.

The rest of the gateway needs only identify(): a Session that it can trust, or None.
"""

import base64
import hmac
import json
import secrets
import time
from typing import NamedTuple

from aiohttp import web

COOKIE = "session"
SESSION_SECONDS = 3600
DEMO_PEOPLE = ("alice", "bob")


class Session(NamedTuple):
    person: str   # becomes the claim that the policies read
    expires: int  # in Unix time; becomes each subscription's expires_at
    id: str       # tells one sign-in from another


def identify(request: web.Request, secret: bytes) -> Session | None:
    """The session in the request's cookie, if it was signed with the secret and has not expired."""
    cookie = request.cookies.get(COOKIE, "")
    payload, _, signature = cookie.partition(".")
    if not cookie.isascii() or not hmac.compare_digest(signature, _sign(payload, secret)):
        return None
    session = Session(*json.loads(base64.urlsafe_b64decode(payload + "==")))
    return session if time.time() < session.expires else None


def issue(person: str, secret: bytes, seconds: int = SESSION_SECONDS) -> str:
    """The cookie for a person who has proved who they are."""
    session = Session(person, int(time.time()) + seconds, secrets.token_hex(8))
    payload = base64.urlsafe_b64encode(json.dumps(session).encode()).decode().rstrip("=")
    return f"{payload}.{_sign(payload, secret)}"


def demo_sign_in(person: str, secret: bytes) -> web.Response:
    """Asks for no proof at all, so the gateway offers it only with --demo, on loopback."""
    if person not in DEMO_PEOPLE:
        raise web.HTTPForbidden(text=f"The demo's people are {' and '.join(DEMO_PEOPLE)}.")
    response = web.Response(status=204)
    # Under HTTPS, add secure=True.
    response.set_cookie(COOKIE, issue(person, secret), max_age=SESSION_SECONDS, httponly=True,
                        samesite="Strict")
    return response


def _sign(payload: str, secret: bytes) -> str:
    return hmac.new(secret, payload.encode(), "sha256").hexdigest()
