import gc

import numpy as np

from ortdiff.webgpu.adapters import choose_adapter
from ortdiff.webgpu.buffers import BufferPool
from ortdiff.webgpu.device import open_device
from tests.kernels import ADAPTER, target


def test_a_buffer_whose_owner_dies_in_a_reference_cycle_can_be_used_again():
    target()
    device = open_device(choose_adapter(ADAPTER))
    pool = BufferPool(device._device)

    class Owner:
        def __del__(self):
            pool.give_back(self.buffer)

    owner = Owner()
    owner.buffer, owner.cycle = pool.take(16), owner
    del owner
    gc.collect()
    buffer, back = pool.take(16), np.zeros(16, np.uint8)
    device._device.queue.write_buffer(buffer, 0, np.arange(16, dtype=np.uint8))
    device.download([(buffer, back)])
    assert back.tolist() == list(range(16))
