"""Select the base and head commits for an event, and fetch those that a depth-1 checkout lacks."""

import base64
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from surveygate.errors import InputError, NoVerdict
from surveygate.github.client import GitHubClient
from surveygate.github.event import Event
from surveygate.repository.git import Git
from surveygate.repository.trees import CommitTree, DirectoryTree, Tree


@dataclass(frozen=True)
class CommitRange:
    base: CommitTree
    head: CommitTree
    status_sha: str | None = None  # the commit to post the status on


def create_git_settings(event: Event) -> dict[str, str]:
    """Mark the checkout as safe. The container runs as root, and git rejects a repository that another user owns."""
    parent_directories = (event.workspace / event.config_path).parents
    checkouts = (directory for directory in parent_directories if (directory / ".git").exists())
    return {"safe.directory": str(next(checkouts, event.workspace))}


def create_temporary_repository(event: Event, directory: Path, origin_url: str) -> Git:
    """Return an empty repository that fetches with the job's token. A bare one could not extract a commit's files."""
    settings = {"gc.auto": "0", "maintenance.auto": "false"}
    if token := event.get_input("github-token"):
        credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        settings[f"http.{event.server_url}/.extraheader"] = f"Authorization: Basic {credentials}"
    directory.mkdir()
    git = Git(directory, settings)
    git.run_command("init", "--quiet", "--template=")
    git.run_command("remote", "add", "origin", origin_url)
    return git


class CommitSelector:
    """Fetches missing commits into a repository in `temporary_directory`, so that the workspace is not modified.

    Blobs are fetched on demand, one request each, unless `prefetch_blobs` is set.
    """

    def __init__(
        self, event: Event, client: GitHubClient, checkout: Git, temporary_directory: Path, prefetch_blobs: bool = False
    ) -> None:
        self._event = event
        self._client = client
        self._checkout = checkout
        self._temporary_directory = temporary_directory
        self._filter_options = () if prefetch_blobs else ("--filter=blob:none",)

    def select_range(self) -> CommitRange:
        event = self._event
        if event.name == "pull_request":
            return self._select_for_pull_request(event.payload["pull_request"])
        if event.name == "merge_group":
            group = event.payload["merge_group"]
            base, head = self._get_commit(group["base_sha"]), self._get_commit(group["head_sha"])
            base.ref = group.get("base_ref", "").removeprefix("refs/heads/")
            return CommitRange(base, head, group["head_sha"])
        if event.pull_request_number:
            return self._select_for_dispatched_pull_request(event.pull_request_number)
        head = self._get_commit(event.get_input("head-ref") or "HEAD")
        if base_ref := event.get_input("base-ref"):
            base = self._get_commit(base_ref)
            base.ref = base_ref
        elif event.get_input("base-model") or event.get_input("head-model"):
            base = head
        else:
            base = self._get_merge_base(self._get_commit(event.default_branch).sha, head.sha, event.default_branch)
        return CommitRange(base, head)

    def _select_for_pull_request(self, pull_request: dict[str, dict[str, str]]) -> CommitRange:
        tip_sha = pull_request["head"]["sha"]
        head = self._get_commit(tip_sha if self._checkout_sha == tip_sha else self._event.get_variable("SHA", "HEAD"))
        parents = head.git.list_parents(head.sha)
        # The event's base.sha can be older than the test merge's first parent, so it would include unrelated changes.
        if head.sha != tip_sha and len(parents) == 2:
            base = self._get_commit(parents[0])
            base.ref = pull_request["base"].get("ref", "")
        else:
            base = self._get_merge_base(pull_request["base"]["sha"], head.sha, pull_request["base"].get("ref", ""))
        return CommitRange(base, head, tip_sha)

    def _select_for_dispatched_pull_request(self, number: int) -> CommitRange:
        """Use the same test merge as the pull request's own run, so that it can adopt this run's verdict."""
        pull_request = self._client.fetch_json(f"{self._client.repository_path}/pulls/{number}")
        tip_sha = pull_request["head"]["sha"]
        try:
            test_merge = self._fetch_commit(f"refs/pull/{number}/merge")
            parents = test_merge.git.list_parents(test_merge.sha)
        except NoVerdict:  # a pull request with conflicts has no test merge
            parents = []
        if parents[1:] == [tip_sha]:
            base = self._get_commit(parents[0])
            base.ref = pull_request["base"].get("ref", "")
            return CommitRange(base, test_merge, tip_sha)
        base = self._get_merge_base(pull_request["base"]["sha"], tip_sha, pull_request["base"].get("ref", ""))
        return CommitRange(base, self._get_commit(tip_sha), tip_sha)

    def _get_merge_base(self, base_sha: str, head_sha: str, branch: str) -> CommitTree:
        sha = base_sha if base_sha == head_sha else self._checkout.try_command("merge-base", base_sha, head_sha)
        if not sha:
            path = f"{self._client.repository_path}/compare/{quote(base_sha)}...{quote(head_sha)}?per_page=1"
            sha = self._client.fetch_json(path)["merge_base_commit"]["sha"]
        base = self._get_commit(sha)
        base.ref = branch if sha == base_sha or not branch else f"the merge base with {branch}"
        return base

    def prefer_working_tree(self, commit: CommitTree) -> Tree:
        """Return the working tree if `commit` is checked out, because an earlier step may have generated files."""
        if commit.sha == self._checkout_sha:
            return DirectoryTree(self._checkout.root, self._checkout, commit.label)
        return commit

    def _get_commit(self, ref: str) -> CommitTree:
        sha = self._checkout.find_commit(ref)
        return CommitTree(self._checkout, sha) if sha else self._fetch_commit(ref)

    def _fetch_commit(self, ref: str) -> CommitTree:
        options = ("--quiet", "--no-tags", "--depth=1", *self._filter_options, "--end-of-options")
        try:
            self._temporary_repository.run_command("fetch", *options, "origin", ref.removeprefix("origin/"))
        except InputError as error:
            if "couldn't find remote ref" in str(error) and not ref.startswith("refs/pull/"):
                raise InputError(f"{ref!r} is not a branch, a tag or a full commit id of this repository.") from None
            raise NoVerdict(
                f"Cannot read {ref}, so there is nothing to compare with. Give the job `contents: read`, or check out "
                f"with `fetch-depth: 2`. ({error})"
            ) from None
        git = self._temporary_repository
        return CommitTree(git, git.resolve_commit("FETCH_HEAD"), local_git=self._checkout)

    @cached_property
    def _checkout_sha(self) -> str:
        return self._checkout.resolve_commit("HEAD")

    @cached_property
    def _temporary_repository(self) -> Git:
        origin_url = self._checkout.try_command("remote", "get-url", "origin") or self._event.repository_url
        return create_temporary_repository(self._event, self._temporary_directory, origin_url)
