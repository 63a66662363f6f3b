"""Loaded into the application by surveygate. It runs on the application's Python, so 3.8 must accept it.

Some HTTP clients ignore proxy variables, so each is patched on import to connect to the proxy for an intercepted
host, and to record any other host. Other sockets, such as a database's, are not affected.
"""

from __future__ import annotations  # before 3.9, evaluating `dict[...]` raises TypeError

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # importing typing would delay every process
if TYPE_CHECKING:
    from typing import Any

PROXY_ADDRESS = ("127.0.0.1", int(os.environ["SURVEYGATE_CAPTURE_PORT"]))
CA_CERTIFICATE_PATH = os.environ["SURVEYGATE_CAPTURE_CA"]
INTERCEPTED_HOSTS = os.environ["SURVEYGATE_INTERCEPTED_HOSTS"].split()
PASSTHROUGH_PATH = os.environ["SURVEYGATE_PASSTHROUGH_FILE"]
HAS_USER_PROXY = bool(os.environ.get("SURVEYGATE_HAS_USER_PROXY"))


def route_address(host: str, port: int) -> tuple[str, int]:
    """Return the address to connect to."""
    name = host.lower().strip("[]")
    names = {"*", name, f"{name}:{port}", f"[{name}]:{port}"}
    if (host, port) == PROXY_ADDRESS or any(
        pattern in names or (pattern[0] == "." and name.endswith(pattern)) for pattern in INTERCEPTED_HOSTS
    ):
        return PROXY_ADDRESS
    try:
        with open(PASSTHROUGH_PATH, "a") as file:  # noqa: PTH123
            file.write(f"{name} {port}\n")
    except OSError:  # the process may have changed its user
        pass
    return host, port


def wrap_function(owner: Any, name: str, wrapper: Any) -> None:
    """Replace the attribute `name` of `owner` with `wrapper`, which receives the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def redirect_address(connect: Any, address: Any, *args: Any, **kwargs: Any) -> Any:
    return connect(route_address(*address), *args, **kwargs)


def redirect_backend(connect: Any, backend: Any, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    return connect(backend, *route_address(host, port), *args, **kwargs)


def redirect_connection(connect: Any, connection: Any) -> Any:
    wrap_function(connection, "_create_connection", redirect_address)
    return connect(connection)


async def resolve_to_proxy(resolve: Any, connector: Any, host: str, port: int, *args: Any, **kwargs: Any) -> Any:
    addresses = await resolve(connector, *route_address(host, port), *args, **kwargs)
    return [{**address, "hostname": host} for address in addresses]


def omit_proxy(get_proxies: Any) -> Any:
    """A patched client needs no proxy variable, for each of which httpx would load the CA bundle again."""
    proxy_url = "http://{}:{}".format(*PROXY_ADDRESS)
    return {scheme: url for scheme, url in get_proxies().items() if url != proxy_url}


def trust_proxy_certificate(start_tls: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    context.load_verify_locations(CA_CERTIFICATE_PATH)
    return start_tls(context, *args, **kwargs)


# Module name -> the class name ("" for a module-level function), function name and wrapper of each patch.
PATCHES: dict[str, list[tuple[str, str, Any]]] = {
    "ssl": [("SSLContext", name, trust_proxy_certificate) for name in ("wrap_socket", "wrap_bio")],
    "http.client": [("HTTPConnection", "connect", redirect_connection)],
    "urllib3.util.connection": [("", "create_connection", redirect_address)],
    "aiohttp.connector": [("TCPConnector", "_resolve_host", resolve_to_proxy)],
}
if not HAS_USER_PROXY and INTERCEPTED_HOSTS != ["*"]:
    PATCHES["urllib.request"] = [("", "getproxies", omit_proxy)]
for package in ("httpcore", "httpcore2"):
    PATCHES[f"{package}._backends.sync"] = [("SyncBackend", "connect_tcp", redirect_backend)]
    PATCHES[f"{package}._backends.auto"] = [("AutoBackend", "connect_tcp", redirect_backend)]


def patch_module(module: Any) -> None:
    for class_name, function_name, wrapper in PATCHES.get(module.__name__, []):
        wrap_function(getattr(module, class_name) if class_name else module, function_name, wrapper)


def execute_and_patch_module(exec_module: Any, module: Any) -> None:
    exec_module(module)
    patch_module(module)


class PatchingFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec:
            wrap_function(spec.loader, "exec_module", execute_and_patch_module)
        return spec


sys.meta_path.insert(0, PatchingFinder)
for module_name in PATCHES.keys() & sys.modules.keys():
    patch_module(sys.modules[module_name])

# This file shadows any other sitecustomize module, which the application may need.
hooks_directory = __file__.rpartition(os.sep)[0]
shadowed_spec = PathFinder.find_spec(__name__, [directory for directory in sys.path if directory != hooks_directory])
if shadowed_spec and shadowed_spec.loader:
    shadowed_module = type(sys)(__name__)
    shadowed_module.__file__ = shadowed_spec.origin
    shadowed_spec.loader.exec_module(shadowed_module)
