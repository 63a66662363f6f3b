"""Run the application behind a proxy, with hooks that redirect the HTTP clients that ignore proxy variables."""

import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile, mkdtemp
from typing import IO, Any

from surveygate.application.certificates import CertificateAuthority
from surveygate.application.crash import extract_exception
from surveygate.application.http import ProxyHandler
from surveygate.application.keys import KeyDetector, read_dotenv_variables
from surveygate.application.passthrough import PassthroughRelay, read_proxy_variables
from surveygate.application.process_tree import ProcessTree
from surveygate.application.proxy import ApplicationProxy
from surveygate.support.text import redact_secrets
from surveygate.surveys.parse import MAX_REPLY_CHARACTERS

_MAX_STDOUT_BYTES = 4 * MAX_REPLY_CHARACTERS + 4  # enough to exceed the limit in any UTF-8 text


@dataclass(frozen=True)
class ProcessResult:
    exit_status: int  # negative if a signal ended the process
    timed_out: bool
    stdout: str
    error_excerpt: str  # one redacted line; "" after exit status 0
    passthrough_hosts: frozenset[str]  # as `host`, or `host:port` for a port other than 80 and 443


@dataclass(frozen=True)
class ApplicationProcess:
    tree: ProcessTree
    proxy: ApplicationProxy

    @property
    def certificate_hint(self) -> str:
        hosts = ", ".join(sorted(self.proxy.distrusted_hosts))
        return hosts and (
            f"It rejected the proxy's certificate for {hosts}. If it sets its own CA bundle, as with PHP's "
            "CURLOPT_CAINFO, have the driver use the file that SSL_CERT_FILE names."
        )

    async def wait_for_first(self, *futures: asyncio.Future[Any], timeout_seconds: float) -> bool:
        """Wait for one of `futures`, or for an exception from the handler. Return False on timeout."""
        done, _ = await asyncio.wait(
            [*futures, self.proxy.handler_error], timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED
        )
        return bool(done)


class ApplicationRunner:
    """Holds what all processes share: the hooks, the certificates and the key detector. It substitutes no key."""

    def __init__(self, environment: Mapping[str, str], temporary_directory: Path) -> None:
        self.key_detector = KeyDetector([*environment.items(), *read_dotenv_variables(Path.cwd())])
        self._environment = environment
        self._directory = Path(mkdtemp(prefix="runner-", dir=temporary_directory.absolute()))
        self._authority, self._hooks_directory = CertificateAuthority(self._directory), self._directory / "hooks"
        shutil.copytree(Path(__file__).with_name("hooks"), self._hooks_directory)

    async def run_process(
        self,
        command: str | Sequence[str],
        prompt: str,
        handler: ProxyHandler,
        *,
        directory: Path | None = None,
        environment: Mapping[str, str] | None = None,
        timeout_seconds: float,
    ) -> ProcessResult:
        """Run `command` to its exit or timeout. See `start_process`."""
        with TemporaryFile() as stdout_file:  # on process.exit(), Node.js discards what does not fit in a pipe
            async with self.start_process(command, prompt, handler, directory, environment, stdout_file) as process:
                timed_out = not await process.wait_for_first(process.tree.exit_status, timeout_seconds=timeout_seconds)
            stdout_file.seek(0)
            stdout = redact_secrets(stdout_file.read(_MAX_STDOUT_BYTES).decode(errors="replace"), self._environment)
        error_excerpt = ""
        if exit_status := process.tree.exit_status.result():
            redact_text = self.key_detector.redact_text
            exception = extract_exception(redact_text(process.tree.log), redact_text(stdout))
            error_excerpt = f"{exception} {process.certificate_hint}".strip()
        hosts = frozenset(_format_address(*address) for address in process.proxy.passthrough_addresses)
        return ProcessResult(exit_status, timed_out, stdout, error_excerpt, hosts)

    @asynccontextmanager
    async def start_process(
        self,
        command: str | Sequence[str],
        prompt: str,
        handler: ProxyHandler,
        directory: Path | None = None,
        environment: Mapping[str, str] | None = None,
        stdout_file: IO[bytes] | None = None,
    ) -> AsyncIterator[ApplicationProcess]:
        """Start `command`, a shell line or an argument list, with `prompt` on its standard input and its own proxy.

        `environment` replaces the runner's. On exit from the block, the process and its descendants are killed, and any
        exception from `handler` is raised.
        """
        environment = self._environment if environment is None else environment
        ca_variables = self._authority.build_variables(environment)
        proxy = ApplicationProxy(handler, self._authority, PassthroughRelay(environment, ca_variables["SSL_CERT_FILE"]))
        tree = ProcessTree()
        with NamedTemporaryFile(dir=self._directory) as hosts_file, TemporaryFile() as prompt_file:
            prompt_file.write(prompt.encode())
            prompt_file.seek(0)
            async with AsyncExitStack() as stack:
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                environment = {
                    **self._add_hook_variables(environment, handler, listener.getsockname()[1]),
                    **ca_variables,
                    "SURVEYGATE_PASSTHROUGH_FILE": hosts_file.name,
                }
                await stack.enter_async_context(proxy.serve_connections(listener))
                async with tree.run_command(command, directory, environment, prompt_file, stdout_file):
                    yield ApplicationProcess(tree, proxy)
            for line in hosts_file.read().decode(errors="replace").splitlines():
                host, _, port = line.rpartition(" ")
                if port.isdecimal():
                    proxy.passthrough_addresses.add((host, int(port)))
        self.key_detector.add_keys(proxy.credentials)
        if proxy.handler_error.done():
            raise proxy.handler_error.result()

    def _add_hook_variables(self, environment: Mapping[str, str], handler: ProxyHandler, port: int) -> dict[str, str]:
        hooks_directory, hosts = self._hooks_directory, handler.intercepted_hosts
        proxy_variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{port}")
        proxy_variables["no_proxy"] = "none.invalid"  # if it were unset, a .env file could set it
        return {
            **{name: value for name, value in environment.items() if name.lower() not in proxy_variables},
            **proxy_variables,
            **{name.upper(): value for name, value in proxy_variables.items()},
            "PYTHONPATH": os.pathsep.join(filter(None, [str(hooks_directory), environment.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",  # buffered output is lost when the process is killed
            "NODE_OPTIONS": f'--require "{hooks_directory / "preload.cjs"}" {environment.get("NODE_OPTIONS", "")}',
            "PHP_INI_SCAN_DIR": f"{environment.get('PHP_INI_SCAN_DIR', '')}{os.pathsep}{hooks_directory}",
            "SURVEYGATE_HOOKS_DIRECTORY": str(hooks_directory),
            "SURVEYGATE_CAPTURE_PORT": str(port),
            "SURVEYGATE_INTERCEPTED_HOSTS": "*" if hosts is None else " ".join(sorted(hosts)),
            "SURVEYGATE_HAS_USER_PROXY": "1" if read_proxy_variables(environment).keys() - {"no"} else "",
        }


def _format_address(host: str, port: int) -> str:
    return host if port in (80, 443) else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
