"""Both layouts on a full board: eight cards, sixteen stand-ins."""

import itertools

import pytest
from support.guest import SHRUNK_DIE, STAND_IN, boot

pytestmark = pytest.mark.unsanitized("the program would not fit in the guest")

UP = f"diemux rig up --device-id {STAND_IN} --no-reset"
ALL = " ".join(map(str, range(16)))


def test_sixteen_dies_share_the_slot():
    with boot(cards=8) as guest:
        at_boot = guest.pci_state()
        assert "16 of 16 dies" in guest.run(UP).stdout
        assert guest.run(f"patterns 32 {ALL}").stdout == "16 dies, 1 slots, 16 patterns found\n"
        guest.run("diemux rig down")
        assert guest.pci_state() == at_boot

        # The last card goes, and a later bring-up does not hide that.
        guest.run("echo 1 >/sys/bus/pci/devices/0000:00:09.0/remove")
        assert "14 of 14 dies" in guest.run(UP).stdout
        report = guest.run("diemux doctor", expect=1).stdout
        assert report.count("has vanished") == 1
        assert "port 0000:00:09.0 has vanished: 2 of its dies" in report


def large_bar(guest, address, index):
    line = guest.read(f"/sys/bus/pci/devices/{address}/resource").splitlines()[index]
    return tuple(int(word, 16) for word in line.split()[:2])


def test_sixteen_shrunk_dies_are_mapped_at_once():
    network_card = "virtio-net-pci,addr=10.0,romfile="
    with boot(cards=8, die=SHRUNK_DIE, devices=[network_card]) as guest:
        at_boot = guest.pci_state()

        taken = large_bar(guest, "0000:00:10.0", 4)[0] & ~0xFFFFFFF
        writes = guest.config_writes()
        refusal = guest.run(f"{UP} --layout shrink --slot {taken:#x}", expect=1).stderr
        assert "overlaps 0000:00:10.0" in refusal
        ranges = f"slot={taken:#x} slot_size=0x10000000 low=0xa0000000 low_size=0x1000000"
        guest.run(f"! modprobe bar_swap device_id={STAND_IN} layout=shrink {ranges}")
        assert "slot" in guest.run("dmesg | tail -n 1 | grep 'overlaps another device'").stdout
        assert guest.config_writes() == writes

        guest.run(f"{UP} --layout shrink")
        found = guest.run(f"patterns together {ALL}").stdout
        assert found == "16 dies, 16 slots, 16 patterns found\n"
        dies = guest.json("diemux rig status")["dies"]
        assert [die["state"] for die in dies] == ["mapped"] * 16
        starts = [large_bar(guest, die["address"], 2)[0] for die in dies]
        assert [b - a for a, b in itertools.pairwise(starts)] == [512 << 20] * 15
        assert "undo the shrink" in guest.run("diemux rig acquire 0 --reset", expect=1).stderr

        guest.run("diemux rig down")
        assert guest.pci_state() == at_boot
