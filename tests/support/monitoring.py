"""Reads a service's endpoint, and finds promtool."""

import shutil
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.data import CACHE

HOW_TO_GET = "put promtool on the PATH, or on Debian run `make promtool-install`"


def promtool():
    return shutil.which("promtool", path=f"{CACHE / 'prometheus/usr/bin'}") or shutil.which("promtool")


def get(port, path):
    """The status and the body. The status is None while nothing listens."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=60) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except (URLError, ConnectionError):
        return None, ""


def scrape(port):
    return samples(text_string_to_metric_families(get(port, "/metrics")[1]))


def samples(families):
    """Each value under its name, less the prefix, and then its label values in order of label."""
    return {
        " ".join(
            [each.name.removeprefix("cacheledger_"), *(v for _, v in sorted(each.labels.items()))]
        ): each.value
        for family in families
        for each in family.samples
    }
