"""Copies that are cut from blocks stay right, and waste little memory."""

import threading

import numpy as np
import pytest

from nbtfdbg.runs.blocks import Blocks, PreparedBlocks

MIB = 2**20


def finish_preparing():
    for thread in threading.enumerate():
        if thread.name == "nbtfdbg-blocks":
            thread.join()


@pytest.mark.parametrize(
    "make", [Blocks, lambda: PreparedBlocks(MIB), lambda: PreparedBlocks(2**30)]
)
def test_copies_of_any_size_keep_their_values(make):
    rng, blocks = np.random.default_rng(0), make()
    sizes = np.exp(rng.uniform(8, 14.5, 80)).astype(int)
    copies = [blocks.copy(np.full(size, number, np.float32)) for number, size in enumerate(sizes)]
    finish_preparing()
    assert [copy.size for copy in copies] == list(sizes)
    assert all((copy == number).all() for number, copy in enumerate(copies))


@pytest.mark.parametrize("mebibytes", [0.4, 1.1, 2.7, 4.1])
def test_prepared_blocks_are_nearly_filled(mebibytes):
    blocks, batch = PreparedBlocks(2**30), np.zeros(int(mebibytes * MIB), np.uint8)
    copies = [blocks.copy(batch) for _ in range(40)]
    owners = [copy if copy.base is None else copy.base for copy in copies]
    finished = [owner for owner in owners if owner is not owners[-1]]
    held = sum({id(owner): owner.nbytes for owner in finished}.values())
    assert 0 < held <= 1.15 * len(finished) * batch.nbytes


def test_the_next_block_is_the_prepared_one():
    blocks, batch = PreparedBlocks(MIB), np.zeros(MIB // 8, np.uint8)
    for _ in range(8):
        blocks.copy(batch)
    finish_preparing()
    prepared = blocks._ready
    assert np.shares_memory(blocks.copy(batch), prepared)


def test_copies_are_made_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    batch = np.arange(2**15)
    assert (PreparedBlocks(2**30).copy(batch) == batch).all()
