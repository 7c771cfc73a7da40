from tensorboard.compat.proto.event_pb2 import Event

from nbtfdbg.formats.events import EventFileWriter, RecordReader, frame_record, read_events

PAYLOADS = [b"first", b"", bytes(range(200))]
WHOLE = b"".join(map(frame_record, PAYLOADS))
ENDS = [0, 21, 37, 253]


def test_a_file_cut_anywhere_gives_its_whole_records_and_then_the_rest(tmp_path):
    path = tmp_path / "records"
    for size in range(len(WHOLE) + 1):
        path.write_bytes(WHOLE[:size])
        reader = RecordReader(path)
        records = list(reader)
        assert len(records) == sum(0 < end <= size for end in ENDS)
        assert reader.problem is None if size in ENDS else "cut short" in reader.problem
        path.write_bytes(WHOLE)
        records += reader
        assert [reader.read_at(record.offset) for record in records] == PAYLOADS


def test_any_flipped_byte_is_noticed(tmp_path):
    path = tmp_path / "records"
    for at in range(len(WHOLE)):
        path.write_bytes(WHOLE[:at] + bytes([WHOLE[at] ^ 4]) + WHOLE[at + 1 :])
        reader = RecordReader(path)
        assert len(list(reader)) == sum(0 < end <= at for end in ENDS)
        assert "damaged" in reader.problem


def test_tensorflow_reads_our_event_files(tmp_path, real_tf):
    writer = EventFileWriter(tmp_path / "logs")
    writer.write(Event(step=7))
    path = str(writer.path)
    theirs = [raw.SerializeToString() for raw in real_tf.train.summary_iterator(path)]
    assert [event.SerializeToString() for event in read_events(path)] == theirs
    assert [event.step for event in read_events(path)] == [0, 7]
