"""Decide whether a commit's code may run in a job that has an API key. A fork's code never may."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from surveygate.errors import NoVerdict
from surveygate.github.client import GitHubClient
from surveygate.github.commits import CommitRange, create_temporary_repository
from surveygate.github.event import Event, parse_queue_branch
from surveygate.repository.git import Git

FORK_ADVICE = (
    "Application mode never runs a fork's code beside an API key. To gate pull requests from forks, use request files "
    "(`surveygate init --capture`). For this change, a maintainer can review it and push it to a branch here."
)
_BRANCH_PREFIX = "refs/remotes/origin/"
_QUEUE_PREFIX = f"{_BRANCH_PREFIX}gh-readonly-queue/"


class UntrustedCodeError(NoVerdict):
    def __init__(self, reason: str, advice: str = FORK_ADVICE) -> None:
        super().__init__(f"The application was not run: {reason}. {advice}")


class TrustValidator:
    """Each `validate_*` method raises `UntrustedCodeError`, or another error if GitHub cannot be read."""

    def __init__(self, event: Event, client: GitHubClient, temporary_directory: Path) -> None:
        self._event = event
        self._client = client
        self._temporary_directory = temporary_directory

    def validate_event(self) -> None:
        """Reject the pull requests that the event contains, if one is a fork's, and a run that Dependabot started."""
        event = self._event
        if event.is_from_fork:
            raise UntrustedCodeError(f"pull request {event.pull_request_number} comes from a fork")
        if event.is_from_dependabot or (
            event.name == "push" and event.get_variable("REF_NAME").startswith("dependabot/")
        ):
            raise UntrustedCodeError(
                "Dependabot's change installs code that no maintainer has reviewed", self._get_manual_advice()
            )
        for number in self._list_pull_request_numbers():
            if event.is_fork_head(self._client.fetch_json(f"{self._client.repository_path}/pulls/{number}")["head"]):
                verb = "is in this merge queue entry, and comes" if event.name == "merge_group" else "comes"
                raise UntrustedCodeError(f"pull request {number} {verb} from a fork")

    def validate_range(self, commits: CommitRange, checkout_sha: str) -> None:
        """Reject `commits` unless both are trusted, and head is the commit that the set-up steps installed."""
        event = self._event
        self.validate_event()
        if event.name == "workflow_dispatch" and not event.pull_request_number:
            self.resolve_trusted_commit(commits.head.sha)
            self.resolve_trusted_commit(commits.base.sha)
        if commits.head.sha != checkout_sha:
            raise UntrustedCodeError(
                f"head is commit {commits.head.label}, but the job installed the dependencies of {checkout_sha[:7]}",
                "If head changed during the run, start a new run. Otherwise check out the `ref` output of the "
                "select-commit action, as the workflow from `surveygate init --command` does.",
            )

    def validate_baseline(self, checkout_sha: str) -> None:
        self.validate_event()
        if checkout_sha != self._event.get_variable("SHA"):
            self.resolve_trusted_commit(checkout_sha)

    def resolve_trusted_commit(self, ref: str) -> str:
        """Return the commit of `ref`, if a branch or a tag contains it. GitHub serves a fork's commits by id too."""
        history = self._history
        sha = history.find_commit(_BRANCH_PREFIX + ref.removeprefix("refs/heads/")) or history.find_commit(ref)
        refs = history.try_command("for-each-ref", "--format=%(refname)", f"--contains={sha}") if sha else None
        if not sha or all(name.startswith(_QUEUE_PREFIX) for name in (refs or "").splitlines()):
            raise UntrustedCodeError(f"{ref} is on no branch of this repository, so it may be a fork's")
        return sha

    def _list_pull_request_numbers(self) -> Iterable[int]:
        event = self._event
        if event.name == "merge_group":
            return self._list_queued_numbers(event.payload["merge_group"])
        return [event.pull_request_number] if event.name == "workflow_dispatch" and event.pull_request_number else []

    def _list_queued_numbers(self, group: Mapping[str, str]) -> Iterator[int]:
        """Yield the pull request of the merge `group`, and those ahead of it, whose code it contains too."""
        options = ("--format=%(objectname) %(refname)", f"--merged={group['base_sha']}", _QUEUE_PREFIX)
        earlier_branches = dict(map(str.split, self._history.run_command("for-each-ref", *options).splitlines()))
        for branch in (group["head_ref"], *earlier_branches.values()):
            if not (entry := parse_queue_branch(branch)):
                raise UntrustedCodeError(f"the merge queue's branch {branch} names no pull request")
            number, parent_sha = entry
            yield number
            if parent_sha not in earlier_branches:  # an entry that left the queue has no branch any more
                self.resolve_trusted_commit(parent_sha)

    def _get_manual_advice(self) -> str:
        if not self._event.pull_request_number:
            return "Run the workflow on a push to the default branch only."
        return f"A {self._event.describe_manual_run()}"

    @cached_property
    def _history(self) -> Git:
        """The commits of every branch and tag, without files. The checkout's own remote could be a fork."""
        git = create_temporary_repository(self._event, self._temporary_directory, self._event.repository_url)
        git.run_command("fetch", "--quiet", "--tags", "--filter=tree:0", "origin")
        return git
