"""A fake of GitHub's REST API for the repository owner/app, which has pull request 7."""

import re
from collections import defaultdict
from itertools import count

from tests.harness.server import Server

DEFAULT_TOKEN, APP_TOKEN, PERSONAL_TOKEN = "ghs_default_token", "ghs_app_token", "ghp_personal_token"
_LOGINS = {DEFAULT_TOKEN: "github-actions[bot]", APP_TOKEN: "gate-app[bot]", PERSONAL_TOKEN: "token-owner"}
FORBIDDEN = 403, {"message": "Resource not accessible by integration"}


class FakeGitHub(Server):
    def __init__(self, repository=None):
        """`repository` is needed only for the routes that return commits."""
        super().__init__()
        self._repository = repository
        self._comment_ids = count(1)
        self.comments = []
        self.head_repositories = defaultdict(lambda: "owner/app")  # by pull request number; None for a deleted fork
        self.statuses = defaultdict(list)

    def add_comment(self, body, login):
        user = login and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
        self.comments.append({"id": next(self._comment_ids), "body": body, "user": user})
        return self.comments[-1]

    def get_write_methods(self, path_substring="comments"):
        return [
            request.method for request in self.requests if request.method != "GET" and path_substring in request.path
        ]

    def handle_request(self, request):
        login = _LOGINS.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if not login or request.headers.get("x-github-api-version") != "2022-11-28":
            return 401, {"message": "Bad credentials"}
        if request.path == "/api/v3/user":
            return FORBIDDEN if login.endswith("[bot]") else (200, {"login": login})
        route = f"{request.method} {request.path.removeprefix('/api/v3/repos/owner/app/')}"
        if request.method != "GET" and len(request.json.get("body", "")) > 65536:
            return 422, {"message": "Validation Failed"}
        if route == "GET issues/7/comments":
            return _paginate_items(self.comments, request)
        if route == "POST issues/7/comments":
            return 201, self.add_comment(request.json["body"], login)
        if match := re.fullmatch(r"PATCH issues/comments/(\d+)", route):
            comment = next(comment for comment in self.comments if comment["id"] == int(match[1]))
            comment["body"] = request.json["body"]
            return 200, comment
        if match := re.fullmatch(r"POST statuses/(\w+)", route):
            if len(request.json["description"]) > 140:
                return 422, {"message": "Validation Failed"}
            self.statuses[match[1]].insert(0, request.json)
            return 201, request.json
        if match := re.fullmatch(r"GET commits/(\w+)/statuses", route):
            return _paginate_items(self.statuses[match[1]], request)
        if match := re.fullmatch(r"GET pulls/([78])", route):
            head_sha, base_sha = self._repository.git("rev-parse", "change", "main").split()
            name = self.head_repositories[int(match[1])]
            return 200, {"head": {"sha": head_sha, "repo": name and {"full_name": name}}, "base": {"sha": base_sha}}
        if match := re.fullmatch(r"GET compare/(\w+)\.\.\.(\w+)", route):
            return 200, {"merge_base_commit": {"sha": self._repository.git("merge-base", match[1], match[2])}}
        return 404, {"message": "Not Found"}


def _paginate_items(items, request):
    page_size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    link = {"link": f'<{request.path}?page={page + 1}>; rel="next"'} if len(items) > page_size * page else {}
    return 200, items[page_size * (page - 1) : page_size * page], link
