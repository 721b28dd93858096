"""Kunlunxin XPUs."""

from cdiplug.families.findings import Findings
from cdiplug.families.kunlunxin.settings import Settings
from cdiplug.families.manager import Probe
from cdiplug.host import pci
from cdiplug.host.host import Host


class Kunlunxin(Settings):
    kind = "kunlunxin.com/xpu"

    def probe(self, host: Host) -> Probe:
        findings = Findings(self.kind)
        # The class varies by board, and 1d22 also makes a storage device. XRE 5's driver name is not known.
        xpus = [card for card in pci.scan(host, "1d22", "2057") if card.device[:2] == "36" or card.driver == "kunlun"]
        functions = {card.address: card for card in findings.bound(xpus, bool, "kunlun")}
        if not functions and (xpus or not host.stat("/dev/xpuctrl")):
            return findings.probe()
        from cdiplug.families.kunlunxin import cards  # Only hosts that have the hardware pay for loading this.

        return cards.probe(host, self, functions, findings)
