"""Who may talk to the gateway."""

import hmac
import json

import yaml

from filecache import cached_by_file, read_text

from .home import home


class Pairing:
    def __init__(self, path):
        self.path = path

    @property
    @cached_by_file(lambda self: self.path, tags="allowlist")
    def users(self):
        """Users who may send messages."""
        return frozenset(json.loads(read_text(self.path)))


@cached_by_file(tags="secret")
def webhook_secret(route):
    """The HMAC secret of one route."""
    return json.loads(read_text(home() / "webhooks.json"))[route].encode()


def webhook_is_genuine(route, body, signature):
    return hmac.compare_digest(hmac.digest(webhook_secret(route), body, "sha256"), signature)


@cached_by_file(keep_last_on=yaml.YAMLError, copy=True)
def comment_rules():
    """Which comments get a reply."""
    return yaml.safe_load(read_text(home() / "comment_rules.yaml")) or {}
