"""Tensor splits through the real slot, on eight stand-ins."""

import pytest
from support.accuracy_cases import RANK_CASES, SPLITS
from support.guest import STAND_IN, boot
from support.tiny_model import TinyModel

pytestmark = pytest.mark.unsanitized("the program would not fit in the guest")


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    files = {f"/{name}": TinyModel(spec).save(folder / name) for name, spec in RANK_CASES.items()}
    with boot(cards=4, files=files) as guest:
        guest.run(f"diemux rig up --device-id {STAND_IN} --no-reset")
        yield guest
        guest.assert_kernel_is_content()


@pytest.mark.parametrize("name", RANK_CASES)
def test_ranks_give_one_dies_bits(guest, name):
    def swaps():
        return int(guest.read("/sys/class/misc/bar_swap/swaps"))

    def digest(options):
        logits = f"diemux logits --model /{name} --backend cpu --threads 1 --tokens 1,2,3"
        return guest.run(f"{logits} {options} --out /tmp/l && md5sum /tmp/l && rm /tmp/l").stdout

    for rows in ("--chunk 2", "--decode"):
        expected = digest(f"{rows} --rig sim --dies 1")
        for dies, ranks in SPLITS:
            before = swaps()
            assert digest(f"{rows} --rig swap --dies {dies} --ranks {ranks}") == expected
            assert swaps() - before >= dies
