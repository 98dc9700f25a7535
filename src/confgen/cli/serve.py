"""`confgen serve`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import page_link, say, show_promise


def serve(
    file: o.PolicyOrTask,
    gamma: o.OwnGamma = None,
    confidence: o.OwnConfidence = None,
    store: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            help="For a task: keeps its calibration. Replicas share a postgresql:// URL. "
            "[default: TASK.live.db]",
        ),
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="For a task: change no reply, and forecast the savings.")
    ] = False,
    max_extra_cost: Annotated[
        float | None,
        Option(metavar="AMOUNT", help="For a task: the most a day, beyond one call a request."),
    ] = None,
    share: Annotated[
        float | None,
        Option(metavar="P", help="For a task: the least share that runs in full. [default: 0.02]"),
    ] = None,
    keep_text: Annotated[
        bool, Option("--keep-text", help="For a task: store a random sample's text.")
    ] = False,
    max_processes: Annotated[
        int | None,
        Option(min=1, metavar="N", help="With passthrough: how many learn apart. [default: 32]"),
    ] = None,
    client_keys: Annotated[
        bool, Option("--client-keys", help="Call the provider with each client's own API key.")
    ] = False,
    task: o.TaskFile = None,
    base_url: o.BaseUrl = None,
    log: Annotated[
        Path | None,
        Option(metavar="STORE", help="Keep requests and answers here, to label and audit."),
    ] = None,
    log_share: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="P",
            help="The share of requests to log, at random. Against the full run, they run in full. "
            "[default: 1, or 0.02 if they do]",
        ),
    ] = None,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8711,
    allow_host: o.Hosts = None,
) -> None:
    """Put a policy, or a task that calibrates itself, behind OpenAI's and Anthropic's protocols."""
    from confgen import loop
    from confgen.formats.live_store import shown_store
    from confgen.gateway.app import gateway_app, selecting_app
    from confgen.gateway.relay import Relay
    from confgen.http_server import listen
    from confgen.online.fixed import FixedPolicy
    from confgen.online.learner import SHARE
    from confgen.tasks.loading import load_task, task_for

    own = {"confidence": confidence, "share": share, "max_processes": max_processes}
    own |= {"shadow": shadow, "max_extra_cost": max_extra_cost}
    of_policy = {"task": task, "base_url": base_url, "log": log, "log_share": log_share}
    model: FixedPolicy | confgen.SelfCalibrating | None = None
    relay: Relay | None = None
    with ExitStack() as stack:
        # The checks in flight still need the connections while the model closes.
        stack.callback(lambda: relay and loop.blocking(relay.close()))
        if o.is_task(file, gamma, own | {"store": store, "keep_text": keep_text}, of_policy):
            assert gamma is not None
            store = store or str(o.store_of(file))
            given: dict[str, Any] = {
                name: value for name, value in own.items() if value is not None
            }
            model = confgen.SelfCalibrating(
                load_task(file), gamma, store, keep_text=keep_text, **given
            )
            stack.enter_context(model)
            said = (
                "In shadow mode, each request gets one call's reply." if shadow else model.promise
            )
            said += f" Its calibration is kept in {shown_store(store)}."
            if len(model.task.stages) > 1 and not model.task.is_priced:
                said += (
                    " Not every model has a `price`, so a cheap one is taken to cost a third of "
                    'the last. Behind an address of your own, price = "openai" finds list prices.'
                )
        else:
            policy = confgen.load(file)
            said, in_full = policy.promise, policy.rule.requirement.against_full_run
            share = (SHARE if in_full else 1) if log_share is None else log_share
            if log and in_full:
                said += f" Once answered, {share:.1%} of the requests run in full, into {log}."
            if recorded := task_for(policy, task, base_url):
                model = FixedPolicy(confgen.Runner(policy, recorded), log, share)
                stack.callback(model.close)
            elif log:
                raise confgen.Error("This policy names no model, so there would be nothing to log.")

        def ready(address: str) -> None:
            if relay:
                relay.upstreams.refuse_own(address)
            more = f", with its status at {page_link(address)}"
            say(f"Serving {address}/v1{more if model else '/select (the policy names no model)'}")
            show_promise(said)
            sys.stdout.flush()

        relay = Relay(model, client_keys) if model else None
        app = gateway_app(relay) if relay else selecting_app(lambda: policy)
        listen(app, host, port, allow_host or (), ready)
