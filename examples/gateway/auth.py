"""Credentials. None of these keeps a last good value: a broken file lets nobody in."""

import asyncio
import io
import json

from dotenv import dotenv_values

from filecache import cached_by_file, read_text

from .home import home, profile_file


@cached_by_file(lambda: home() / "auth.json", tags="secret")
def auth_store():
    """API keys shared by all profiles."""
    return json.loads(read_text(home() / "auth.json"))


@cached_by_file(tags="secret")
def env(profile):
    """A profile's .env, if it has one."""
    try:
        text = read_text(profile_file(profile, ".env"))
    except FileNotFoundError:
        return {}
    # Interpolation would read os.environ, which is not part of the key.
    return dotenv_values(stream=io.StringIO(text), interpolate=False)


def api_key(profile, provider):
    return env(profile).get(f"{provider.upper()}_API_KEY") or auth_store().get(provider)


@cached_by_file()
def login_status(profile, provider):
    """Whether a profile has a key."""
    return "logged in" if api_key(profile, provider) else "logged out"


@cached_by_file(tags="secret")
async def oauth_token(profile, server):
    """Tokens that another process renews."""
    text = await asyncio.to_thread(read_text, profile_file(profile, "tokens.json"))
    return json.loads(text)[server]
