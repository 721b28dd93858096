"""The user half of NVIDIA's driver: which of its files a container gets, and where."""

import re
from collections.abc import Iterator, Sequence

from cdiplug.edits import Edits, Hook, Mount
from cdiplug.errors import HostError
from cdiplug.families.findings import Findings, mounts, tool_failure
from cdiplug.families.nvidia.settings import Settings
from cdiplug.families.nvidia.smi import TOOL_FOLDERS
from cdiplug.host import libraries
from cdiplug.host.host import Host
from cdiplug.host.libraries import Library

_GRAPHICS = "graphics display"
# The capabilities that need each library. Those of a newer driver that are not listed come with "all".
_NEEDED_BY = {
    name: capabilities
    for capabilities, names in (
        ("utility", "libnvidia-ml libnvidia-cfg libnvidia-nscq"),
        ("compute", "libcudadebugger libnvidia-opencl libnvidia-pkcs11 libnvidia-pkcs11-openssl3"),
        ("compute", "libnvidia-tileiras libnvidia-compiler libnvidia-fatbinaryloader libnvidia-nvvm70"),
        ("compute video", "libcuda libnvidia-ptxjitcompiler libnvidia-nvvm"),
        (f"compute {_GRAPHICS}", "libnvidia-gpucomp libnvidia-allocator"),
        ("video", "libnvcuvid libnvidia-encode libnvidia-opticalflow libvdpau_nvidia"),
        (_GRAPHICS, "libGLX_nvidia libEGL_nvidia libGLESv2_nvidia libGLESv1_CM_nvidia libnvoptix"),
        (_GRAPHICS, "libnvidia-eglcore libnvidia-glcore libnvidia-glsi libnvidia-glvkspirv libnvidia-tls"),
        (_GRAPHICS, "libnvidia-rtcore libnvidia-fbc libnvidia-ifr libnvidia-cbl libnvidia-ngx"),
        (_GRAPHICS, "libnvidia-vksc-core libnvidia-vulkan-producer libnvidia-present libnvidia-wayland-client"),
        (_GRAPHICS, "libnvidia-egl-gbm libnvidia-egl-wayland libnvidia-egl-wayland2"),
        (_GRAPHICS, "libnvidia-egl-xcb libnvidia-egl-xlib"),
    )
    for name in names.split()
}
_LIBRARY = r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-(?!gtk|container)[\w-]+|\w+_nvidia)\.so(\.\d+)+"
# A spec without one of these would be worse than the old one. Other leftovers of earlier drivers are harmless.
_CORE = ("libnvidia-ml", "libnvidia-ptxjitcompiler", "libnvidia-nvvm", "libnvcuvid", "libnvidia-glcore")
_OWN_VERSIONS = ("libnvidia-egl-", "libnvidia-nvvm70")  # Released apart from the driver.
# Names that programs load beside the SONAME, or instead of it.
_ALSO_AS = {
    "libcuda": "libcuda.so",
    "libnvidia-opticalflow": "libnvidia-opticalflow.so",
    "libGLX_nvidia": "libGLX_indirect.so.0",
}
_PROGRAMS = {
    "utility": ("nvidia-smi", "nvidia-debugdump", "nvidia-persistenced"),
    "compute": ("nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-imex", "nvidia-imex-ctl"),
    "display": ("nvidia-xconfig",),
}
_EGL_PLATFORMS = ("09_nvidia_wayland2", "10_nvidia_wayland", "15_nvidia_gbm", "20_nvidia_xcb", "20_nvidia_xlib")
_VULKAN_ICDS = ("nvidia_icd", "nvidia_icd.x86_64", "nvidia_icd.aarch64", "nvidia_layers")
_CONFIG_BASES = ("/etc", "/usr/local/share", "/usr/share")
_CONFIGS = (
    ("compute", "/etc", "OpenCL/vendors/nvidia.icd"),
    *((_GRAPHICS, "/etc", f"vulkan/icd.d/{name}.json") for name in _VULKAN_ICDS),
    (_GRAPHICS, "/etc", "vulkan/implicit_layer.d/nvidia_layers.json"),
    (_GRAPHICS, "/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"),
    *((_GRAPHICS, "/usr/share", f"egl/egl_external_platform.d/{name}.json") for name in _EGL_PLATFORMS),
    (_GRAPHICS, "/usr/share", "nvidia/nvoptix.bin"),
    ("display", "/usr/share", "X11/xorg.conf.d/10-nvidia.conf"),
    ("display", "/usr/share", "X11/xorg.conf.d/nvidia-drm-outputclass.conf"),
)
_SAFE_HOOK = (1, 17, 8)  # Earlier releases let an image escape through the hook.


def find_libraries(host: Host, settings: Settings, version: str | None, findings: Findings) -> list[Library]:
    """The libraries of the loaded module's version. Without them, the family is not ready."""
    if not settings.capabilities:
        return []
    below = ("nvidia/current", "vdpau", "nvidia/current/vdpau")
    found = libraries.locate(host.driver, _LIBRARY, first=settings.search_dirs, below=below)
    for path, error in found.broken.items():
        findings.report(path, error.message, error.remedy)

    def matching(candidates: Sequence[Library]) -> list[Library]:
        return libraries.one_per_soname(
            library
            for library in candidates
            if library.has_version(version or "") or library.stem.startswith(_OWN_VERSIONS)
        )

    usable = matching(found.libraries)
    with findings.about("libcuda.so", ready=False):
        _check(host, "libcuda" if settings.wants("compute") else None, version, usable, found.libraries)
    present = {library.stem for library in usable}
    for stem in (stem for stem in _CORE if findings.ready and stem not in present and settings.wants(_NEEDED_BY[stem])):
        with findings.about(stem, complete=False):
            others = [library.path for library in found.libraries if library.stem == stem]
            if remains := [*others, *(path for path in found.broken if f"/{stem}.so" in path)]:
                message = f"{stem} is installed as {remains[0]}, but not for the loaded module's version {version}"
                raise HostError(message, "finish the driver's upgrade, or reinstall its libraries")
    return usable + (matching(found.compat32) if "compat32" in settings.capabilities else [])


def _check(host: Host, stem: str | None, version: str | None, usable: list[Library], found: list[Library]) -> None:
    if version is None:
        raise HostError("the nvidia module does not say its version", "check that /proc and /sys are mounted")
    if any(library.stem == stem if stem else library.has_version(version) for library in usable):
        return
    others = {library.path.rpartition(".so.")[2] for library in found if library.stem in ("libcuda", "libnvidia-ml")}
    if others := {other for other in others if "." in other} - {version}:
        raise HostError(
            f"the loaded nvidia module is {version}, but the installed libraries are {', '.join(sorted(others))}",
            "reboot, or reload the module, to finish the driver's upgrade",
        )
    raise HostError(
        f"no 64-bit {stem or 'library named *'}.so.{version} was found below {host.driver._prefix or '/'}",
        "install the driver's libraries, name their place with --driver-root or search_dirs, "
        "or set capabilities = [] under [nvidia] if the images bring them",
    )


def library_edits(host: Host, settings: Settings, found: Sequence[Library]) -> Edits:
    bound: list[Mount] = []
    env = {}
    for library in found:
        if not settings.wants(_NEEDED_BY.get(library.stem, "")):
            continue
        names = [f"vdpau/{library.soname}" if library.stem == "libvdpau_nvidia" else library.soname]
        if library.stem in _ALSO_AS:
            names.append(_ALSO_AS[library.stem])
        if library.stem == "libnvidia-allocator" and settings.wants(_GRAPHICS):
            names.append("gbm/nvidia-drm_gbm.so")
        bound += libraries.bind(host.driver, library, names, settings.library_dirs)
        if library.stem == "libcuda" and library.machine != "i386":
            # Triton looks in the image's ld.so.cache, which has no entry for a mounted library.
            folders = libraries.container_folders(library.machine, settings.library_dirs)
            env = {"TRITON_LIBCUDA_PATH": folders[0]} if folders else {}
    return Edits(env=env, mounts=tuple(bound))


def program_edits(host: Host, settings: Settings, findings: Findings, folders: Sequence[str] = ()) -> Iterator[Edits]:
    tree = host.driver
    for name in (name for capability, names in _PROGRAMS.items() if settings.wants(capability) for name in names):
        with findings.about(name):
            if path := tree.which(name, (*TOOL_FOLDERS, *folders)):
                yield mounts(tree.mount(path, f"/usr/bin/{name}"))


def data_edits(host: Host, settings: Settings, version: str, machine: str, findings: Findings) -> Iterator[Edits]:
    """Loader manifests, X.Org modules, firmware and the daemons' sockets."""
    tree = host.driver
    for capabilities, place, name in _CONFIGS:
        if settings.wants(capabilities):
            with findings.about(name):
                found = (tree.mount(f"{base}/{name}", f"{place}/{name}") for base in _CONFIG_BASES)
                yield mounts(next(filter(None, found), None))
    if settings.wants("display"):
        with findings.about("nvidia_drv.so"):
            yield from _xorg(tree, version, machine)
    if settings.wants("compute utility"):
        with findings.about("firmware"):
            yield _firmware(host, version)
        with findings.about("sockets"):
            yield from _sockets(host, settings)


def _xorg(tree: Host, version: str, machine: str) -> Iterator[Edits]:
    # They keep the host's paths, which the X.Org configuration beside them names.
    bases = (f"/usr/lib/{libraries.TRIPLETS.get(machine, machine)}", "/usr/lib64", "/usr/lib")
    for part, name, suffix in (
        ("drivers", "nvidia_drv.so", ""),
        ("extensions", "libglxserver_nvidia.so", f".{version}"),
    ):
        folders = (f"{base}/{below}" for base in bases for below in ("nvidia/xorg", f"xorg/modules/{part}"))
        paths = (f"{folder}/{name}" for folder in folders)
        found = (tree.mount(path + suffix, path) or tree.mount(path) for path in paths)
        yield mounts(next(filter(None, found), None))


def _firmware(host: Host, version: str) -> Edits:
    custom, kernel = host.read("/sys/module/firmware_class/parameters/path"), host.read("/proc/sys/kernel/osrelease")
    below = (f"/updates/{kernel}", "/updates", f"/{kernel}", "") if kernel else ("/updates", "")
    for base in (*([custom] if custom else []), *(f"/lib/firmware{name}" for name in below)):
        if names := host.driver.names(f"{base}/nvidia/{version}", r"gsp.*\.bin"):
            paths = (f"nvidia/{version}/{name}" for name in names)
            return mounts(*(host.driver.mount(f"{base}/{path}", f"/lib/firmware/{path}") for path in paths))
    return Edits()


def _sockets(host: Host, settings: Settings) -> Iterator[Edits]:
    for daemon in ("nvidia-persistenced", "nvidia-fabricmanager"):
        paths = (f"{base}/{daemon}/socket" for base in ("/run", "/var/run"))
        found = (host.holding(path).mount(path, f"/run/{daemon}/socket", read_only=False) for path in paths)
        yield mounts(next(filter(None, found), None))
    # Anyone can make this name in /tmp, and a link there would put any host directory in every container.
    pipes = host.stat("/tmp/nvidia-mps", follow=False) if settings.wants("compute") else None
    if pipes and pipes.type == "dir" and pipes.uid == 0:
        yield mounts(host.mount("/tmp/nvidia-mps", read_only=False))


def hook_edits(host: Host, settings: Settings, version: str | None, machine: str) -> Edits:
    """NVIDIA's own hook, for CUDA forward compatibility and an entry in the image's ld.so.cache."""
    path = host.which("nvidia-cdi-hook", ("/usr/local/nvidia/toolkit",))
    remedy = "install nvidia-container-toolkit-base 1.17.8 or later, or remove cdi_hook from the config"
    if path is None:
        raise HostError("cdi_hook is set, but nvidia-cdi-hook is not installed", remedy)
    output = host.run(path, "--version")
    release = re.search(r"([0-9]{1,6})\.([0-9]{1,6})\.([0-9]{1,6})", output.stdout)
    if output.status or release is None:
        raise tool_failure(path, output, remedy)
    if tuple(map(int, release.groups())) < _SAFE_HOOK:
        raise HostError(f"{path} is {release[0]}, which lets an image escape its container, so it is left out", remedy)
    folders = [word for at in libraries.container_folders(machine, settings.library_dirs) for word in ("--folder", at)]
    steps = [("enable-cuda-compat", f"--host-driver-version={version}")] if version else []
    hooks = (
        # Without variables of its own, a hook inherits the image's, LD_PRELOAD among them.
        Hook(
            stage="createContainer",
            path=host.runtime_path(path),
            args=("nvidia-cdi-hook", *step),
            env=("NVIDIA_CTK_DEBUG=false",),
        )
        for step in (*steps, ("update-ldcache", *folders))
    )
    return Edits(hooks=tuple(hooks))
