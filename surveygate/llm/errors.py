"""Classification of a provider's errors: transient, final for one request, or fatal for the run."""

import json
import re
from collections.abc import Mapping

from surveygate.errors import GenerationError, MissingKeyError, NoVerdict
from surveygate.llm.apis.base import extract_rejected_output
from surveygate.llm.endpoints import PLACEHOLDER_KEY
from surveygate.llm.request import RawResponse, Request, RequestFailedError
from surveygate.support.text import redact_secrets, truncate_text

OMITTED_MESSAGE_NOTICE = "Error messages are omitted, since they may echo a user prompt. gate.quote = true shows them."
_MAX_MESSAGE_LENGTH = 300
_NO_CREDIT_PATTERN = re.compile(
    r"insufficient_quota|credit.balance|usage.limit|spend.limit|billing_(error|not_active)", re.IGNORECASE
)
_NO_CREDIT_MESSAGE_PATTERN = re.compile(
    r"your credit balance|you have reached your .{0,40}(usage|spend) limit", re.IGNORECASE
)
_CODE_PATTERN = re.compile(r'"(?:type|code|error_code|param)": "([a-z_]{1,40})"')
_RETRY_DELAY_PATTERN = re.compile(r'"retryDelay": "([\d.]{1,20}s)"')  # Gemini sends it in the body only
_RESPONSES_ONLY_PATTERN = re.compile(
    r"only (supported|available) (in|on|with|via) (the )?(/?v1/)?responses", re.IGNORECASE
)
_DAILY_QUOTA_PATTERN = re.compile(r"per.?day|daily|\b[RT]PD\b", re.IGNORECASE)
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|DeploymentNotFound|invalid model|unknown model"
    r"|model[^.]{0,80}(does not exist|not found|deprecated|decommissioned|retired|no longer)",
    re.IGNORECASE,
)
_FILTERED_PATTERN = re.compile(
    r"content.filter|content.policy|invalid_prompt|ResponsibleAIPolicy|requires moderation|flagged_input", re.IGNORECASE
)


class ProviderError(Exception):
    """The failure of one attempt. `status` is None for a lost connection, a timeout or an unparsable HTTP 200."""

    def __init__(
        self, status: int | None, body: object, headers: Mapping[str, str] | None = None, response_body: object = None
    ) -> None:
        """`response_body` is the whole body, which may report usage, if `body` is only its error."""
        message = _extract_message(body)
        super().__init__(f"HTTP {status}: {message}" if status else message)
        self.status, self.headers = status, headers or {}
        self.response_body = response_body or body
        self.rejected_output = extract_rejected_output(body) if status == 400 else None
        self.is_billed = False  # set by `UsageTracker`
        self.raw: RawResponse | None = None  # set by `Forwarder`, as is `partial_output`
        self.partial_output = ""  # what a failed stream had generated, which is billed even if it reports no usage
        self.body_text = text = body if isinstance(body, str) else json.dumps(body, default=str)
        if delay_match := _RETRY_DELAY_PATTERN.search(text):
            self.headers = {"retry-after": delay_match[1], **self.headers}
        codes = [] if isinstance(body, str) else _CODE_PATTERN.findall(text)  # in plain text, one may be an echo
        self.status_and_codes = " ".join([f"HTTP {status}" if status else "no usable answer", *codes[:3]])

        self.is_filtered = status in (400, 403) and bool(_FILTERED_PATTERN.search(text))
        self.requires_responses_api = status in (400, 404) and bool(_RESPONSES_ONLY_PATTERN.search(text))
        self.is_daily_quota = status == 429 and bool(_DAILY_QUOTA_PATTERN.search(text))
        self.is_unknown_model = status in (404, 410) or (
            status in (400, 403) and bool(_UNKNOWN_MODEL_PATTERN.search(text))
        )
        is_unauthorized = status in (401, 403) or (status == 400 and '"API_KEY_INVALID"' in text)
        self.is_invalid_key = is_unauthorized and not self.is_unknown_model and not self.is_filtered
        is_in_flight_limit = status == 402 and "in_flight_budget_exhausted" in text  # OpenRouter
        # An HTTP 400 may echo the prompt, so only its codes and the start of its message are matched.
        mentions_credit = _NO_CREDIT_PATTERN.search(" ".join(codes) if status in (400, 422) else text)
        is_billing_error = bool(status == 402 or mentions_credit or _NO_CREDIT_MESSAGE_PATTERN.match(message))
        self.is_out_of_credit = is_billing_error and not is_in_flight_limit and not self.is_filtered
        is_rate_limit = status == 429 and "request too large" not in text.lower()  # for the per-minute token limit
        self.is_transient = (
            status is None or status in (408, 409) or status >= 500 or is_rate_limit or is_in_flight_limit
        )
        self.is_overloaded = status in (503, 529)
        # The other transient errors, such as HTTP 500, may be caused by one prompt.
        self.is_unavailable = self.is_overloaded or status in (429, 502, 504)


class NoResponseError(ProviderError):
    """No API response arrived. The message is surveygate's own, so it cannot echo a prompt."""

    def __init__(self, message: str) -> None:
        super().__init__(None, message)
        self.status_and_codes, self.is_unavailable = message, True


class AttemptTimeoutError(NoResponseError):
    def __init__(self) -> None:
        super().__init__("no answer in time")


class ErrorTranslator:
    """Converts a `ProviderError` to the errors that callers see, with secrets redacted."""

    def __init__(self, environment: Mapping[str, str], include_messages: bool) -> None:
        self._environment, self._include_messages = environment, include_messages
        self.notices: list[str] = []

    def describe_error(self, error: ProviderError) -> str:
        """Return a one-line description. Without `include_messages` it omits the message, which may echo a prompt."""
        message = str(error) if self._include_messages else error.status_and_codes
        if message != str(error):
            self.notices = [OMITTED_MESSAGE_NOTICE]
        return truncate_text(" ".join(redact_secrets(message, self._environment).split()), _MAX_MESSAGE_LENGTH)

    def create_failure(self, error: ProviderError) -> RequestFailedError:
        return RequestFailedError(self.describe_error(error), not error.is_transient, error.raw)

    def raise_for_account_error(self, request: Request, error: ProviderError) -> None:
        endpoint, description = request.resolve_endpoint(self._environment), self.describe_error(error)
        if error.is_out_of_credit:
            raise NoVerdict(f"The {endpoint.name} account is out of credit or quota ({description}).")
        if error.is_daily_quota:
            raise NoVerdict(f"The daily quota at {endpoint.name} is used up ({description}).")
        if error.is_invalid_key and endpoint.key == PLACEHOLDER_KEY:
            raise MissingKeyError(
                f"{endpoint.key_variable} is not set, and {endpoint.name} requires a key.", request.group.name
            )
        if error.is_invalid_key:
            raise NoVerdict(f"{endpoint.name} refused the key in {endpoint.key_variable} ({description}).")

    def raise_for_fatal_error(self, request: Request, error: ProviderError) -> None:
        """Raise if `error` shows that no request to the account or the model can succeed."""
        self.raise_for_account_error(request, error)
        if request.forwarding:  # the application may fall back to another model
            return
        if error.requires_responses_api:
            raise GenerationError(
                f'The model {request.model} has only the Responses API. Set api = "responses" in the config, '
                "or call that API in the application and capture its request again.",
                request.group.name,
            )
        if error.is_unknown_model:
            raise GenerationError(
                f"The model {request.model} is unknown or retired ({self.describe_error(error)}). "
                "Check its name, and the base URL.",
                request.group.name,
            )


def _extract_message(body: object) -> str:
    for _ in range(5):
        if isinstance(body, list) and body:
            body = body[0]
        elif isinstance(body, dict):
            body = body.get("message") or body.get("error") or json.dumps(body, default=str)
    return "an HTML page" if str(body).lstrip().startswith("<") else str(body)
