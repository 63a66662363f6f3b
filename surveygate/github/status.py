"""Store a verdict in a commit status, so that a later run of the same check can adopt it."""

from contextlib import suppress

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.github.client import GitHubClient, GitHubError
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.pipeline.user_prompts import find_prompt_files, get_configured_path
from surveygate.report.wording import format_headline, select_primary_comparison, summarize_comparison
from surveygate.results import RunResult, Verdict
from surveygate.sources.request_template import RequestTemplate
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.text import collapse_whitespace
from surveygate.support.version import VERSION

_STATE_BY_VERDICT: dict[Verdict, str] = {"pass": "success", "fail": "failure"}
_FINGERPRINT_DIGITS = 32
_MAX_DESCRIPTION_LENGTH = 140


class VerdictStatus:
    """A commit status whose description ends with `fingerprint`. Posting needs write access, which a fork lacks."""

    def __init__(self, client: GitHubClient, config_path: str, fingerprint: str, replay_label: str = "") -> None:
        self._client = client
        self._context = f"surveygate {replay_label[:80] or 'verdict'}" + (
            "" if config_path == DEFAULT_CONFIG_PATH else f" ({config_path[-150:]})"
        )
        self._suffix = f" [{fingerprint}]"

    def post_verdict(self, sha: str, result: RunResult, run_url: str | None) -> None:
        comparison = select_primary_comparison(result)
        summary = f"{format_headline(result)}. {summarize_comparison(comparison) if comparison else ''}"
        body = {
            "state": _STATE_BY_VERDICT[result.verdict],
            "context": self._context,
            "description": collapse_whitespace(summary, _MAX_DESCRIPTION_LENGTH - len(self._suffix)) + self._suffix,
            "target_url": run_url,
        }
        self._client.send_request("POST", f"{self._client.repository_path}/statuses/{sha}", body)

    def find_verdict(self, sha: str) -> Verdict | None:
        """Return the latest verdict on commit `sha` with the same context and fingerprint, or None."""
        with suppress(GitHubError):
            for status in self._client.fetch_all_items(f"{self._client.repository_path}/commits/{sha}/statuses"):
                if status.get("context") == self._context and str(status.get("description")).endswith(self._suffix):
                    for verdict, state in _STATE_BY_VERDICT.items():
                        if status.get("state") == state:
                            return verdict
        return None


def describe_status_error(error: GitHubError) -> str:
    return (
        f"No status was posted, so no other run can adopt this verdict. Grant `statuses: write` ({error.status_code})."
    )


def compute_check_fingerprint(check: PreparedCheck, log_path: str = "") -> str:
    """Hash all that the verdict depends on: both sides' request templates, the rules and the user prompts."""
    config = check.base.config
    prompts_path = get_configured_path(check.project, config)
    settings = [
        VERSION,
        config.rules.to_dict(),
        [expectation.to_dict() for expectation in check.expectations],
        prompts_path,
        config.prompt_column,
        _hash_tracked_prompt_files(check, prompts_path) if prompts_path else [],
        *filter(None, [log_path]),
    ]
    base_templates = [_serialize_template(change.base) for change in check.changes]
    head_templates = [_serialize_template(change.head) for change in check.changes]
    return compute_fingerprint([base_templates, head_templates, settings], _FINGERPRINT_DIGITS)


def _serialize_template(template: RequestTemplate | None) -> list[object] | None:
    return [str(template.source), template.parts, template.mapping.to_dict()] if template else None


def _hash_tracked_prompt_files(check: PreparedCheck, path: str) -> list[str]:
    """Untracked files are omitted, because a job without secrets cannot fetch them and must get the same hash."""
    for side in (check.base, check.head):
        if prompts := find_prompt_files(check.project, side.tree, path):
            tracked_files = prompts.files if prompts.is_tracked else ()
            return [compute_fingerprint(data.decode("latin-1")) for _, data in tracked_files]
    return []
