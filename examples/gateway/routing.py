"""Settings. A typo here should not take the gateway down, so the last good ones stay."""

import logging

import yaml

from filecache import cached_by_file, list_sites, read_text

from .home import profile_file

log = logging.getLogger("gateway")


def config_path(profile):
    return profile_file(profile, "config.yaml")


@cached_by_file(config_path, keep_last_on=yaml.YAMLError)
def config(profile):
    """A profile's settings."""
    return yaml.safe_load(read_text(config_path(profile))) or {}


def routes_in(settings):
    providers = settings.get("providers", {})
    return {name: f"http://{at['host']}:{at['port']}" for name, at in providers.items()}


@cached_by_file(on_change=lambda old, new: log.info("routes are now %s", new))
def provider_routes(profile):
    """The URL of each provider."""
    return routes_in(config(profile))


def parse_failures():
    """The record that a status page shows: each site that runs on old settings, and why."""
    broken = (site for site in list_sites() if site.serving_last_good and site.last_error)
    return {site.name: site.last_error for site in broken}
