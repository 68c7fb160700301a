"""A provider's failure as an error that says what to do."""

from ferrule.codecs.failures import Failure, Unreachable
from ferrule.codecs.profiles import successor_of
from ferrule.errors import ContextOverflow, ModelError
from ferrule.models.endpoint import Endpoint, Key


def explain(failure: Failure, model_id: str, endpoint: Endpoint, key: Key) -> ModelError:
    if isinstance(failure, Unreachable):
        return ModelError(failure.message, retryable=failure.retryable)
    pause = f"{failure.wait:.0f} s" if failure.wait else "a little"
    advice = {
        "key": _about_key(endpoint, key),
        "access": f"Check that {f'the key in {key.source}' if key.value else 'you'} may use this model.",
        "credit": "The account has no credit or quota left. Add some, or use another model.",
        "rate": f"Wait {pause} and try again, or send fewer requests at once.",
        "model": _about_model(model_id, endpoint),
        "overflow": "The conversation is too long for this model. Shorten it, or use a larger window.",
        "tools": "Offer fewer tools, or put them behind ToolSearch(tools), which sends only those that are needed.",
    }.get(failure.kind, "Try again later." if failure.retryable else "Check the settings and the base URL.")
    if failure.mentions("does not support tools|support tool use|tool calling.* not supported"):
        advice = "Use a model that can call tools, or run this one without any."
    status = f" with HTTP {failure.status}" if failure.status else ""
    return (ContextOverflow if failure.kind == "overflow" else ModelError)(
        f"{endpoint.own.name}:{model_id} failed{status}: {failure.message.rstrip('.')}. {advice}",
        status=failure.status,
        retryable=failure.retryable,
    )


def _about_key(endpoint: Endpoint, key: Key) -> str:
    own = endpoint.own
    if key.value:
        return f"Check the key in {key.source}."
    if own.protocol == "bedrock" or (own.protocol == "vertex" and endpoint.is_own):
        return "Check that your cloud credentials are current, and may use this model."
    if key.source and key.source != "api_key=":
        return f"It needs a key: set {key.source}, or pass api_key=."
    return (
        f"It needs a key: set {own.key_variable} and put this address in {own.url_variable}, "
        "or name another variable with api_key_env=. A provider's key is sent to no other address."
    )


def _about_model(model_id: str, endpoint: Endpoint) -> str:
    pull = f" (`ollama pull {model_id}` fetches it)" if endpoint.own.name == "ollama" else ""
    check = f"Check the model's id{pull} and the base URL, {endpoint.shown}."
    if endpoint.own.name.startswith("openai") and not endpoint.base.path:
        check += " Most such addresses end in /v1."
    if successor := successor_of(model_id):
        retired = f"{model_id} has been retired, or soon will be. Use a current model, such as {successor}."
        return retired if endpoint.is_known else f"{check} Also, {retired}"
    return check
