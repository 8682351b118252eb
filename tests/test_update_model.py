"""Random adds, edits, removals, kills and updates, held against a plain model of the source."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

import convert
import readers
from tests.support import converted, encode, pixels, stored_samples, write

CLASSES = ["cat", "dog", "ant", "bee", "zebra"]
OPERATIONS = ("replace", "unlink", "link")
pytestmark = pytest.mark.filterwarnings("ignore:the Parquet files that were kept")


class Killed(BaseException):
    pass


def killed_update(dst, step):
    """Leave `dst` as it is before the update's nth change to any folder. False if it made fewer, and so finished."""
    frozen, left = dst.with_name("frozen"), [step]

    def counting(real):
        def call(*arguments, **keywords):
            left[0] -= 1
            if left[0] == 0:
                shutil.copytree(dst, frozen)  # so that nothing the update does on its way out counts
                raise Killed
            return real(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(os, name, counting(getattr(os, name)))
        try:
            convert.update(dst)
        except Killed:
            pass
        else:
            return False
    shutil.rmtree(dst)
    frozen.rename(dst)
    return True


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


class Model:
    """Pictures in class folders. A picture keeps its number through edits and moves; its patient is number // 3."""

    def __init__(self, src, seed):
        self.src, self.random, self.numbers = src, random.Random(seed), itertools.count()
        self.pictures, self.gone, self.touched = {}, {}, set()
        for number in itertools.islice(self.numbers, 15):
            self.put(number, CLASSES[number % 2], self.picture())

    def picture(self):
        return encode(pixels(self.random.getrandbits(32)), "BMP")  # all of one size

    def key(self, number):
        return f"{self.pictures[number][0]}/p{number // 3}_{number}.bmp"

    def put(self, number, label, data):
        self.pictures[number] = label, data
        write(self.src, {self.key(number): data})
        os.utime(self.src / self.key(number), (1e9, 1e9))  # and of one date

    def take(self):
        """One that has not been touched since the last update, since a picture both moved and edited is a new one."""
        number = self.random.choice(sorted(self.pictures.keys() - self.touched))
        self.touched.add(number)
        return number

    def add(self):
        self.put(number := next(self.numbers), self.random.choice(CLASSES), self.picture())
        self.touched.add(number)

    def edit(self):
        self.put(number := self.take(), self.pictures[number][0], self.picture())

    def remove(self):
        (self.src / self.key(number := self.take())).unlink()
        self.gone[number] = self.pictures.pop(number)

    def restore(self):
        if self.gone:
            number, picture = self.gone.popitem()
            self.put(number, *picture)

    def relabel(self):
        (self.src / self.key(number := self.take())).unlink()
        self.put(number, self.random.choice(CLASSES), self.pictures[number][1])

    def expected(self):
        return {self.key(number): picture for number, picture in self.pictures.items()}


def contents(dst):
    assert convert.verify(dst).ok
    return {sample.key: (sample.label, sample.image) for sample in stored_samples(dst)}


@pytest.mark.parametrize("grouped", [False, True])
def test_any_history_ends_equal_to_the_model(to, src, dst, grouped):
    model = Model(src, f"{to} {grouped}")
    options = {"group_by": r"p\d+", "shuffle": 3} if grouped else {}
    converted(src, dst, to, split="val=0.3", shard_size=2500 if to == "memmap" else 20_000, **options)
    sides, classes = {}, []
    for _ in range(5):
        before = contents(dst)
        assert before == model.expected()
        for sample in stored_samples(dst):
            patient, number = sample.key.partition("/")[2].split("_")
            assert sides.setdefault(patient if grouped else number, sample.split) == sample.split
        now = readers.open(dst, "train").classes
        assert now[: len(classes)] == classes
        classes = now

        model.touched.clear()
        steps = [model.add, model.add, model.edit, model.remove, model.restore, model.relabel]
        for step in model.random.choices(steps, k=model.random.randint(1, 4)):
            step()
        while model.random.random() < 0.5 and killed_update(dst, model.random.randint(1, 45)):
            assert contents(dst) in (before, model.expected())
        convert.update(dst)
        assert convert.verify(dst, src).ok and not (dst / ".dsferry").exists()
    assert contents(dst) == model.expected() and convert.update(dst).up_to_date


def test_a_kill_at_every_step_leaves_the_old_dataset_or_the_new(src, dst, tmp_path):
    model = Model(src, 0)
    converted(src, tmp_path / "old")
    old, seen, resumed = model.expected(), [], 0
    model.add()
    model.edit()
    for step in itertools.count(1):
        shutil.rmtree(dst, ignore_errors=True)
        shutil.copytree(tmp_path / "old", dst)
        if not killed_update(dst, step):
            break
        seen.append([old, model.expected()].index(contents(dst)))
        resumed = max(resumed, convert.update(dst).resumed_shards)
        assert contents(dst) == model.expected() and not (dst / ".dsferry").exists()
    assert seen == sorted(seen) and set(seen) == {0, 1} and resumed == 2


KILLED = """
import os, signal, sys
import convert
replace = os.replace
def killing(old, new):
    replace(old, new)
    if "/.dsferry/" not in str(new):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = killing
convert.update(sys.argv[1])
"""


def test_a_real_kill_in_the_commit_is_finished_by_whoever_comes_next(src, dst):
    model = Model(src, 0)
    converted(src, dst)
    old = model.expected()
    model.remove()
    assert subprocess.run([sys.executable, "-c", KILLED, dst]).returncode == -signal.SIGKILL
    assert contents(dst) == old
    assert converted(src, dst).up_to_date and contents(dst) == model.expected()
