"""The way round a proxy to this machine's own servers."""

import os
from urllib.request import getproxies

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def bypass_proxies_for_loopback() -> None:
    """Add loopback to `no_proxy`, for this process and its children, if any proxy is set."""
    proxies = getproxies()
    hosts = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and "*" not in hosts:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*hosts, *_LOOPBACK]))
