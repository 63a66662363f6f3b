"""A temporary certificate authority for the intercepted hosts, and CA bundles that add it to the user's."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import trustme

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
# Variable -> the variables that name its original bundle, in order of precedence.
_BUNDLE_VARIABLES = {
    "SSL_CERT_FILE": ("SSL_CERT_FILE",),
    "CURL_CA_BUNDLE": ("CURL_CA_BUNDLE", "SSL_CERT_FILE"),
    "REQUESTS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"),
}
_IPV4_ADDRESS = re.compile(r"\d+(\.\d+){3}")


class CertificateAuthority:
    """Creates each certificate and bundle once, in `directory`, for all processes."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._authority = directory, trustme.CA()
        self._contexts: dict[tuple[str, frozenset[str] | None], ssl.SSLContext] = {}
        self._bundle_paths: dict[tuple[str, ...], str] = {}

    def get_server_context(self, host: str, intercepted_hosts: frozenset[str] | None = None) -> ssl.SSLContext:
        """Return a context for `host`. It also covers the intercepted IP addresses, for which clients send no SNI."""

        def select_certificate(tls_object: Any, server_name: str | None, _: object) -> None:
            if server_name and server_name != host:
                tls_object.context = self.get_server_context(server_name)

        if (key := (host, intercepted_hosts)) not in self._contexts:
            addresses = [match[0] for name in intercepted_hosts or () if (match := _IPV4_ADDRESS.match(name))]
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._authority.issue_cert(host, "::1", *addresses).configure_cert(context)
            context.sni_callback = select_certificate
            self._contexts[key] = context
        return self._contexts[key]

    def build_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return CA variables under which a client trusts this authority, and whatever it trusts in `environment`."""
        system_bundles = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES)
        directories = environment.get("SSL_CERT_DIR", "").split(":")  # httpx ignores it once SSL_CERT_FILE is set
        return {
            **{
                name: self._get_bundle_path(_find_path(*map(environment.get, sources), *system_bundles), *directories)
                for name, sources in _BUNDLE_VARIABLES.items()
            },
            "NODE_EXTRA_CA_CERTS": self._get_bundle_path(environment.get("NODE_EXTRA_CA_CERTS", "")),
            "SURVEYGATE_CAPTURE_CA": self._get_bundle_path(),
        }

    def _get_bundle_path(self, *sources: str) -> str:
        """Return a file with this authority's certificate, and those in each file or OpenSSL directory of `sources`."""
        if sources not in self._bundle_paths:
            certificates = [self._authority.cert_pem.bytes()]
            for source in map(Path, filter(None, sources)):
                for path in (source, *source.glob("*.[0-9]")):
                    with suppress(OSError):
                        certificates.append(path.read_bytes())
            bundle_path = self._directory / f"bundle-{len(self._bundle_paths)}.pem"
            bundle_path.write_bytes(b"\n".join(certificates))
            self._bundle_paths[sources] = str(bundle_path)
        return self._bundle_paths[sources]


def _find_path(*candidates: str | None) -> str:
    return next((path for path in candidates if path and Path(path).exists()), "")
