"""The gateway itself."""

from filecache import Stamp, frozen

from . import access, auth, routing
from .home import home, profile_file


class Gateway:
    def __init__(self, profile):
        self.profile = profile
        self.pairing = access.Pairing(home() / "allowlist.json")
        self.connections = 0
        self._connect()

    def _connect(self):
        self._served = Stamp.take(
            routing.config_path(self.profile), profile_file(self.profile, ".env")
        )
        self.connections += 1

    def handle(self, user, provider="acme"):
        """Return where a user's message goes, and with which key."""
        if user not in self.pairing.users:
            raise PermissionError(f"{user} is not paired")
        if self._served.changed():  # Reconnecting drops sessions, so a touch must not do it.
            self._connect()
        return routing.provider_routes(self.profile)[provider], auth.api_key(self.profile, provider)

    def run_job(self, job):
        """Run job(routes) on a snapshot of the settings. It cannot read the real ones."""
        snapshot = routing.config(self.profile)
        with frozen(routing.config_path(self.profile)):
            return job(routing.routes_in(snapshot))
