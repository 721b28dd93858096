import pytest
import yaml

import cdiplug
from cdiplug.allocation import reservations
from cdiplug.cli import parser
from cdiplug.device_plugin import offers
from cdiplug.kubelet import PluginDevice
from cdiplug.ledger.records import Ledger
from tests.sim import samples

DCU = "hygon.com/dcu"


def test_claims_and_reservations_share_a_cards_replicas(tmp_path):
    inventory = samples.mixed_host().discover(hygon={"replicas": 2, "resource_name": "example.com/dcu"})
    ledger, card = Ledger(inventory.host, inventory.config, tmp_path), inventory.select(f"{DCU}=0")[0]

    def reserve(replica):
        reservations.reserve(
            ledger, inventory, {PluginDevice(resource="example.com/dcu", id=f"{card.id}::{replica}"): card}
        )

    def healthy():
        with ledger.open(write=False) as book:
            return [one["health"] == "Healthy" for one in offers.advertised(inventory, DCU, {}, book.records)]

    reserve(1)
    assert healthy() == [True] * 4
    cdiplug.Allocator(inventory, tmp_path).claim("job", f"{DCU}=0")
    reserve(1)
    assert healthy() == [False, True, True, True]
    with pytest.raises(cdiplug.RefusedError, match=r"is claimed \(job, kubelet:"):
        reserve(0)
    assert {one["health"] for one in offers.advertised(inventory, DCU, {}, None)} == {"Unhealthy"}


def test_numa_node_0_is_advertised_and_an_unknown_one_is_not():
    first, second, *_ = offers.advertised(samples.intel_host().discover(), "intel.com/gpu", {}, {})
    assert ("topology" in first, second["topology"]) == (False, {"nodes": [{"ID": 0}]})


def test_the_preferred_cards_are_close_and_distinct():
    known = offers.ids(samples.hygon_host().discover(hygon={"replicas": 2}), DCU)
    names = list(known)

    def indices(available, required, size):
        return sorted(known[name].index for name in offers.preferred(known, available, required, size))

    assert (indices(names[2:], [], 2), indices(names, [names[12]], 2), indices(names[:4], [], 3)) == (
        [2, 3],
        [6, 7],
        [0, 0, 1],
    )


def test_an_allocation_is_expanded_or_cdi_names():
    tree = samples.mixed_host()
    reply = offers.allocation(tree.discover(), tree.discover().select("kunlunxin.com/xpu=1"))
    assert reply["envs"] == {"CXPU_VISIBLE_DEVICES": "void", "XPU_VISIBLE_DEVICES": "0"}
    inventory = cdiplug.discover(host=tree.host(), config=cdiplug.Config(device_plugin_edits="cdi"))
    assert offers.allocation(inventory, inventory.select(f"{DCU}=1")) == {
        "cdi_devices": [{"name": f"{DCU}=0000:47:00.0"}]
    }


def test_the_daemonsets_arguments_parse_and_its_mounts_have_volumes():
    pod = yaml.safe_load((samples.PROJECT / "deploy/daemonset.yaml").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert parser.parse(container["args"]).device_plugin
    assert {mount["name"] for mount in container["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}
