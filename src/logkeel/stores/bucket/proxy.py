"""The HTTP proxy that the environment names."""

import urllib.request
from urllib.parse import urlsplit


def proxy_for(url: str) -> str | None:
    """aiohttp's `trust_env` would look it up on a thread for each request, and send what ~/.netrc holds."""
    parts = urlsplit(url)
    if urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = urllib.request.getproxies().get(parts.scheme)
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"
