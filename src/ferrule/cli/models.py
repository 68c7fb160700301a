"""`ferrule models`."""

from importlib.util import find_spec

import click

from ferrule.cli.options import json_option
from ferrule.cli.printing import print_json, print_table, show
from ferrule.models.presets import PRESETS, Preset, resolve_model
from ferrule.runtime.secrets import hide_passwords

_CLOUDS = ("bedrock", "vertex")


@click.group("models", invoke_without_command=True)
@json_option("a JSON list")
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the providers that --model PROVIDER:ID can name, and which have a key. No key is shown or tried."""
    if context.invoked_subcommand:
        return
    rows = [
        {
            "provider": preset.name,
            "key": _key_state(preset),
            "variable": preset.key_variable,
            "endpoint": _endpoint(preset),
        }
        for preset in PRESETS.values()
    ]
    if as_json:
        print_json(rows)
    else:
        print_table([[key.upper() for key in rows[0]], *(list(row.values()) for row in rows)])


@command.command("check")
@click.argument("model")
@click.option("--base-url", metavar="URL", help="The model's endpoint.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the key for that endpoint.")
@click.option("--max-tokens", type=click.IntRange(1), default=2048, show_default=True, help="For each reply.")
@json_option("one JSON object")
def check(model: str, base_url: str | None, api_key_env: str | None, max_tokens: int, as_json: bool) -> None:
    """Make seven small requests to MODEL, and show what worked and what it cost.

    "unable" means that the host took the request and the model did not do what was asked. "failed" means that
    the request did not go through, and makes the exit code 1.
    """
    from importlib.metadata import version

    from ferrule.models.check import check_model
    from ferrule.runtime.blocking import run_blocking
    from ferrule.usage import Usage

    built = resolve_model(model, base_url=base_url, api_key_env=api_key_env, max_tokens=max_tokens)
    findings = run_blocking(check_model(built))
    usage = Usage.sum(finding.usage for finding in findings)
    notices = list(dict.fromkeys(text for finding in findings for text in finding.notices))
    if as_json:
        checks = [
            {key: getattr(one, key) for key in ("name", "outcome", "seconds", "detail")} for one in findings
        ]
        about = {"model": model, "ferrule": version("ferrule")}
        print_json({**about, "checks": checks, "notices": notices, "usage": usage.to_dict()})
    else:
        show(f"{model}, with Ferrule {version('ferrule')}")
        print_table([[one.name, one.outcome, f"{one.seconds:.1f} s", one.detail] for one in findings])
        for text in notices:
            show(f"Notice: {text}")
        cost = "no price is known" if usage.cost is None else f"${usage.cost:.4f}"
        show(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out; {cost}")
    if any(finding.outcome == "failed" for finding in findings):
        raise click.exceptions.Exit(1)


def _key_state(preset: Preset) -> str:
    if preset.protocol in _CLOUDS and not preset.has_key:
        return "or cloud sign-in"
    return "set" if preset.has_key else "missing" if preset.needs_key else "not needed"


def _endpoint(preset: Preset) -> str:
    if preset.protocol == "local":
        return "embedded" if find_spec("xllamacpp") else "embedded; needs the 'local' extra"
    unset = "by region" if preset.protocol in _CLOUDS else f"set {preset.url_variable}"
    url = preset.named_url or preset.base_url or unset
    return hide_passwords(url)
