"""What is logged and counted of requests and runs: ids, names and times, but no key or content."""

import os
import time
from functools import cache
from pathlib import Path

from callsheet.jsontext import Json
from callsheet.run import State
from callsheet.server.problems import log
from callsheet.steps import SCRIPT, Ended, Nested, Replied, Result, Step, spending

# the variable that names the folder in which workers pool their metrics
SHARED = "PROMETHEUS_MULTIPROC_DIR"
SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
POLLED = ("/healthz", "/readyz", "/metrics", "/api/runs")  # Logged only when they fail.


class Telemetry:
    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"callsheet_{name}", about, labels, registry=registry)

        def timer(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"callsheet_{name}", about, labels, registry=registry, buckets=SECONDS)

        def gauge(name: str, about: str) -> Gauge:
            return Gauge(f"callsheet_{name}", about, registry=registry, multiprocess_mode="livesum")

        self.active = gauge("runs_active", "Runs in the pool.")
        self.queued = gauge("runs_queued", "Requests that wait for the pool.")
        self._requests = cache(timer("request_seconds", "Requests.", "route", "status").labels)
        self._runs = cache(counter("runs", "Runs that stopped.", "status", "failure").labels)
        self._calls = cache(counter("calls", "Tool calls.", "tool", "outcome").labels)
        self._tools = cache(timer("tool_seconds", "Calls that ran.", "tool").labels)
        self._replies = cache(timer("model_seconds", "Model replies.", "model").labels)
        self._retries = cache(counter("model_retries", "Failed attempts.", "model").labels)
        self._tokens = cache(counter("tokens", "Tokens.", "model", "kind").labels)

    def request(self, note: Json, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).observe(seconds)
        if route not in POLLED or status != 200:
            fields = note | {"route": route, "status": status, "seconds": round(seconds, 4)}
            log.info("request", extra={"fields": fields})

    def observe(self, state: State, step: Step) -> None:
        # The end of a child is not counted as the end of a run.
        if isinstance(step, Nested) and not isinstance(step.step, Ended):
            step = step.step
        for spent in spending(step):
            if spent.model:
                self._tokens(spent.model, "input").inc(spent.usage.input_tokens)
                self._tokens(spent.model, "output").inc(spent.usage.output_tokens)
        if isinstance(step, Replied):
            reply = step.reply
            if reply.model not in ("", SCRIPT):
                self._replies(reply.model).observe(step.seconds)
            self._count_retries(reply.retries)
        elif isinstance(step, Result):
            self._result(state, step)
        elif isinstance(step, Ended):
            self._runs(step.status, step.failure or "").inc()
            self._count_retries(step.retries)
            fields = {
                "run": state.id,
                "caller": state.opened.caller,
                "tenant": state.opened.tenant,
                "status": step.status,
                "failure": step.failure,
                "calls": len(state.calls),
                "tokens": state.usage.total_tokens,
                "seconds": round(time.time() - state.opened.at, 4),
            }
            log.info("run", extra={"fields": fields})

    def exposition(self) -> bytes:
        from prometheus_client import CollectorRegistry, generate_latest, multiprocess

        if not (folder := os.environ.get(SHARED)):
            return generate_latest(self.registry)
        import psutil

        for file in Path(folder).glob("gauge_livesum_*.db"):
            if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def _count_retries(self, faults: tuple[str, ...]) -> None:
        """Each fault reads "model: kind". After a fallback, that is not the model that replied."""
        for fault in faults:
            self._retries(fault.rpartition(": ")[0]).inc()

    def _result(self, state: State, step: Result) -> None:
        # Models and clients can make up any number of names, and each would become a lasting
        # series.
        name, ran = state.maker_of(step.call).calls[step.call].name, step.began is not None
        tool = name if ran or name in state.opened.declarations.by_name else "(other)"
        if any(name == theirs.name for theirs in state.opened.client_tools):
            tool = "(client)"
        self._calls(tool, step.outcome).inc()
        if step.latency is not None:
            self._tools(tool).observe(step.latency)
        if step.outcome == "unknown":
            fields = {"run": state.id, "call": step.call, "tool": tool}
            log.warning("unknown outcome", extra={"fields": fields})
