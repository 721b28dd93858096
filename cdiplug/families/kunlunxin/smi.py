"""Finding Kunlunxin's tool, and asking it the least that gives each card's index and node."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cdiplug.address import pci_order
from cdiplug.errors import HostError
from cdiplug.families.findings import tool_failure
from cdiplug.families.kunlunxin.layouts import Report, parse
from cdiplug.host.host import Host
from cdiplug.host.source import SEARCH_PATH, Output


class Answer(NamedTuple):
    tree: Host  # The host, or its driver root.
    tool: str
    report: Report


def library_folder(tree: Host, home: str) -> str | None:
    return next((path for name in ("so", "lib64", "lib") if tree.stat(path := f"{home}/{name}")), None)


def query(host: Host, home: str, configured: str | None) -> Answer | None:
    """None where the tool is not installed."""
    failure = None
    for tree, tool in _candidates(host, home, configured):
        folder = library_folder(tree, home)
        env = {"LD_LIBRARY_PATH": tree._prefix + folder} if folder else {}
        # XRE 4's tool has the node in its table; XRE 5's has it in -q alone.
        attempts = ((), ("-q",), ("-m",)) if tool.endswith("xpu_smi") else (("-q",), (), ("-m",))
        outcome = _ask(lambda *arguments: tree.run(tool, *arguments, env=env), attempts)  # noqa: B023
        if isinstance(outcome, Report):
            return Answer(tree, tool, outcome)
        if "Intel" not in outcome.stdout + outcome.stderr:  # Intel ships an unrelated xpu-smi.
            remedy = "run it by hand, and check that the kunlun module is loaded and matches it"
            failure = failure or tool_failure(tool, outcome, remedy)
    if failure:
        raise failure
    return None


def _candidates(host: Host, home: str, configured: str | None) -> Iterator[tuple[Host, str]]:
    if configured:
        tree = host.holding(configured)
        if not tree.stat(configured):
            raise HostError(host.absence(configured), "correct `smi_path` under [kunlunxin] in the config")
        yield tree, configured
        return
    for tree in dict.fromkeys((host.driver, host)):
        seen = set()
        for folder in ("/usr/local/bin", f"{home}/bin", *SEARCH_PATH):
            for path in (f"{folder}/xpu-smi", f"{folder}/xpu_smi"):
                if (real := tree.resolve(path)) and real not in seen:
                    seen.add(real)
                    yield tree, path


def _ask(run: Callable[..., Output], attempts: tuple[tuple[str, ...], ...]) -> Report | Output:
    """The first answer that has nodes, else the first that has cards, else what the tool said instead."""
    outputs: list[Output] = []
    reports: list[Report] = []
    for arguments in attempts:
        if reports and arguments == ("-m",):
            break
        outputs.append(run(*arguments))
        report = parse(outputs[-1].stdout)
        if report.rows and not outputs[-1].status:
            if any(row.node for row in report.rows):
                return _with_indices(report, run)
            reports.append(report)
    return _with_indices(reports[0], run) if reports else outputs[0]


def _with_indices(report: Report, run: Callable[..., Output]) -> Report:
    """-q prints no index. Its order is trusted when it is whole and is the bus's order too; else -m decides."""
    if all(row.index is not None for row in report.rows):
        return report
    addresses = [row.address for row in report.rows]
    indices: dict[str, int | None] = {address: index for index, address in enumerate(addresses)}
    if report.attached not in (None, len(addresses)) or addresses != sorted(addresses, key=pci_order):
        output = run("-m")
        indices = {row.address: row.index for row in parse(output.stdout).rows}
        if any(indices.get(address) is None for address in addresses):
            raise tool_failure("xpu-smi -m", output, "run it by hand: it has to list every card that -q does")
    return report._replace(rows=[row._replace(index=indices[row.address]) for row in report.rows])
