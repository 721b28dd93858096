"""NVIDIA GPUs under WSL2, where one node, /dev/dxg, leads to all of Windows' GPUs."""

from cdiplug.device import Device
from cdiplug.edits import Edits
from cdiplug.errors import HostError
from cdiplug.families import outline
from cdiplug.families.findings import Findings, mounts, optional_nodes, tool_failure
from cdiplug.families.nvidia import driver, gpus, smi
from cdiplug.families.nvidia.settings import Settings
from cdiplug.host import libraries
from cdiplug.host.host import Host

_LOADERS, _STORES = "/usr/lib/wsl/lib", "/usr/lib/wsl/drivers"


def stores(host: Host) -> list[str]:
    """Windows' copies of NVIDIA's driver. Old ones stay behind after an upgrade."""
    folders = (f"{_STORES}/{name}" for name in host.names(_STORES))
    return [folder for folder in folders if host.stat(f"{folder}/libcuda.so.1.1")]


def probe(host: Host, settings: Settings, folders: list[str], findings: Findings) -> tuple[list[Device], list[Edits]]:
    report = smi.Report({"": outline.Section()}, {}, None, None)  # Without the tool: one GPU, of no known name.
    if tool := smi.Tool.find(host, (), folders):
        with findings.about("nvidia-smi", complete=False):
            answer, output = tool.query()
            if not answer.whole:
                raise tool_failure(tool.path, output, "run it by hand, and update the driver in Windows")
            report = answer
    if len(report.gpus) > 1:
        message = "under WSL2 every name gives a container all of the GPUs"
        findings.report("/dev/dxg", message, "choose among them with CUDA_VISIBLE_DEVICES")
    devices = [
        Device(
            kind=findings.kind,
            id=f"dxg/nvidia{index}",
            index=index,
            aliases=gpus.aliases(settings, uuid := outline.valid_uuid(gpu.text("GPU UUID")), f"gpu{index}"),
            uuid=uuid,
            model=gpu.text("Product Name"),
            memory_bytes=gpu.size("FB Memory Usage", "Total"),
            driver_version=report.driver_version,
            edits=optional_nodes(host, ["/dev/dxg"]),
        )
        for index, gpu in enumerate(report.gpus.values())
    ]
    return devices, _common(host, settings, folders, findings)


def _common(host: Host, settings: Settings, folders: list[str], findings: Findings) -> list[Edits]:
    # The libraries in /usr/lib/wsl/lib ask Windows which store is live, and load the driver from it.
    pattern = r"lib(dxcore|cuda|cudadebugger|nv\w+|nvidia-[\w-]+)\.so(\.\d+)*"
    found = libraries.locate(host, pattern, first=(_LOADERS, *folders)).libraries
    ours = [library for library in found if library.path.startswith("/usr/lib/wsl/") and "_loader" not in library.path]
    chosen = libraries.one_per_soname(ours)
    common = [mounts(*(host.mount(folder) for folder in folders)), driver.library_edits(host, settings, chosen)]
    with findings.about("libdxcore.so", ready=False):
        dxcore = next((library for library in chosen if library.stem == "libdxcore"), None)
        if dxcore is None:
            raise HostError(f"{_LOADERS} has no libdxcore.so", "run `wsl --update` in Windows")
        common.append(mounts(*libraries.bind(host, dxcore, [dxcore.soname], settings.library_dirs)))
    return [*common, *driver.program_edits(host, settings, findings, folders)]
