"""The site listing on a FastAPI route, and the counters for Prometheus.

The listing holds no values, but it does name files: keep these routes on an internal port.
"""

import dataclasses
import json
from collections import Counter

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from filecache import audit, list_sites

METRICS = {
    "hits": (CounterMetricFamily, "Calls answered from the cache."),
    "loads": (CounterMetricFamily, "Runs of the loader."),
    "digest_catches": (CounterMetricFamily, "Edits that stat alone would have missed."),
    "errors": (CounterMetricFamily, "Loads that raised."),
    "load_seconds": (CounterMetricFamily, "Time spent loading."),
    "entries": (GaugeMetricFamily, "Keys that have a value."),
    "serving_last_good": (GaugeMetricFamily, "Above 0 while a file is broken."),
}


class SiteCollector:
    def collect(self):
        sites = list_sites()
        for field, (family, description) in METRICS.items():
            # Sites made by one factory share a name, and a label may appear only once.
            totals = Counter()
            for site in sites:
                totals[site.name] += getattr(site, field)
            metric = family(f"filecache_{field}", description, labels=["site"])
            for name, total in totals.items():
                metric.add_metric([name], total)
            yield metric
        yield from self.collect_details(sites)

    def collect_details(self, sites):
        since = GaugeMetricFamily("filecache_last_good_since", "A Unix time.", labels=["site"])
        cause = GaugeMetricFamily("filecache_last_cause", "Always 1.", labels=["site", "cause"])
        calls = GaugeMetricFamily("filecache_calls", "Always 1.", labels=["site", "inner"])
        for site in {site.name: site for site in sites}.values():
            if site.last_good_since:
                since.add_metric([site.name], site.last_good_since)
            if site.last_cause:
                cause.add_metric([site.name, site.last_cause], 1)
            for inner in site.calls:
                calls.add_metric([site.name, inner], 1)
        return since, cause, calls


registry = CollectorRegistry()
registry.register(SiteCollector())
app = FastAPI()


@app.get("/filecache")
def report():
    # json.dumps escapes file names that are not UTF-8, on which FastAPI's encoder fails.
    text = json.dumps({"sites": list_sites(), "findings": audit()}, default=dataclasses.asdict)
    return Response(text, media_type="application/json")


@app.get("/metrics")
def metrics():
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
