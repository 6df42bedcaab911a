"""Runs and trials made by hand, for testing the store and its views."""

from towtank.analysis.gate_planning import plan_gates
from towtank.core.errors import Source
from towtank.core.gate import Gate
from towtank.core.result import CaseInfo, TrialResult
from towtank.core.suite import Suite
from towtank.core.trace import Step, Trace
from towtank.core.verdict import Verdict
from towtank.store.provenance import provenance
from towtank.store.run import Run
from towtank.store.writer import RunWriter

SUITE = "shop.tank.yaml"
HOSTILE = '\x1b[2J\x1b]0;x\x07[bold red]:smile:</a>]]>&"\x00\r\x9b\u202e\ud800\uffff订单'


def suite(name=SUITE, gate=None):
    return Suite(gate=None if gate is None else Gate(gate), source=Source(name))


def info(id="a", **fields):
    return CaseInfo(id, **{"suite": SUITE, "source": f"{SUITE}:3", **fields})


def trial(case, status="pass", number=1, reason="contains 已发货", **fields):
    trace = Trace((Step(1, "user", input="hi", turn=1), Step(2, "reply", output="好", turn=1)), frozenset({"reply"}))
    checks = [Verdict(status, reason, check="contains")]
    return TrialResult(case, number, status, **{"checks": checks, "trace": trace, **fields})


def new_writer(suites=(), planned=()):
    return RunWriter.create(provenance(), plan_gates(suites), planned)


def stored(*trials, planned=None, gate=None):
    with new_writer([suite(gate=gate)], planned or [each.case for each in trials]) as writer:
        for each in trials:
            writer.add(each)
    return writer.run


def run_of(*trials, planned=(), gates=None):
    run = Run("id", suites=plan_gates(suite(name, rate) for name, rate in (gates or {}).items()))
    run.plan([*(each.case for each in trials), *planned])
    for each in trials:
        run.add(each)
    return run
