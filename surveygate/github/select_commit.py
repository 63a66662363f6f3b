"""The select-commit action: choose the commit to check out, before any step runs the repository's code."""

from pathlib import Path
from tempfile import TemporaryDirectory

from surveygate.github import outputs
from surveygate.github.client import GitHubClient
from surveygate.github.commits import CommitSelector, create_temporary_repository
from surveygate.github.event import Event
from surveygate.github.trust import FORK_ADVICE, TrustValidator, UntrustedCodeError


def publish_checkout_ref(event: Event) -> None:
    """Set the output `ref`. For an untrusted head it is the default branch, and the gate then reads head as data."""
    event.validate_name(FORK_ADVICE)
    with TemporaryDirectory(prefix="surveygate-") as directory:
        try:
            ref = _select_trusted_head(event, Path(directory))
        except UntrustedCodeError:
            if event.name == "workflow_dispatch" and not (event.pull_request_number or _get_head_ref(event)):
                raise  # head is whatever is checked out, so the gate would check the default branch in its place
            ref = f"refs/heads/{event.default_branch}"
    outputs.set_outputs(event, {"ref": ref})


def _get_head_ref(event: Event) -> str:
    return "" if (head_ref := event.get_input("head-ref")) == "HEAD" else head_ref


def _select_trusted_head(event: Event, directory: Path) -> str:
    """Return head's commit, or "" for the event's own commit, which actions/checkout takes by default."""
    client = GitHubClient(event)
    validator = TrustValidator(event, client, directory / "history")
    validator.validate_event()
    if event.name != "workflow_dispatch":
        return ""
    if not event.pull_request_number:
        return validator.resolve_trusted_commit(_get_head_ref(event) or event.get_variable("SHA"))
    empty_checkout = create_temporary_repository(event, directory / "checkout", event.repository_url)
    return CommitSelector(event, client, empty_checkout, directory / "commits").select_range().head.sha
