"""PerSample, Views, steps that users write, and TorchDataset's joint transforms."""

import random
import threading

import numpy as np
import pytest
from PIL import Image

import readers
from readers.transforms import BoxFormat, Normalize, PerSample, RandomCrop, RandomFlip, RandomResizedCrop, Step, Views
from tests.support import SAMPLES, assert_same, converted, encode, need, pixels, write
from tests.transforming import dataset, first_batch, scenes

torch, v1, v2 = need("torch"), need("torchvision.transforms"), need("torchvision.transforms.v2")
albumentations, adapters = need("albumentations"), need("readers.torch")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """One picture, 24 times."""
    return dataset(tmp_path_factory.mktemp("twins"), [{"image": pixels(0, 16, 16), "label": n} for n in range(24)])


@pytest.fixture(scope="module")
def detection(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("scenes"), scenes(12, "cxcywh", "relative"), "cxcywh", "relative")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    converted(SAMPLES / "images", folder := tmp_path_factory.mktemp("photos"))
    return readers.open(folder, "val")


def by_label(data, steps, batch_size=4, epoch=0, **options):
    loader = readers.Loader(data, batch_size, transform=steps, **options)
    loader.set_epoch(epoch)
    found = {int(n): image for batch in loader for n, image in zip(batch["label"], batch["image"], strict=True)}
    loader.close()
    return [found[label].tobytes() for label in sorted(found)]


def from_globals(image):
    return np.float32(image) + random.random() + random.gauss() + np.random.normal()


def noise(batch, rngs):
    return batch | {"image": batch["image"] + np.array([rng.random() for rng in rngs])[:, None, None, None]}


def from_torch(image):
    beta = torch.distributions.Beta(2.0, 2.0).sample()
    return image + beta + torch.rand_like(image) + torch.randint_like(image, 2, 9) + torch.full([], 0.5).bernoulli()


NOISE = v2.RandomErasing(1, value="random")
RANDOM = {
    "v2": PerSample(v2.Compose([v2.TrivialAugmentWide(), v2.ToImage(), v2.ToDtype(torch.float32), NOISE])),
    "v1": PerSample(v1.Compose([v1.RandomOrder([v1.RandomRotation(90), v1.ColorJitter(0.5, 0.5)]), v1.ToTensor()])),
    "torch": PerSample(v1.Compose([v1.ToTensor(), from_torch, v1.RandomErasing(1, value="random")])),
    "albumentations": PerSample(albumentations.Compose([albumentations.GaussNoise(p=1), albumentations.D4()], seed=1)),
    "globals": PerSample(from_globals),
    "function": noise,
}


@pytest.mark.parametrize("name", RANDOM)
def test_randomness_depends_on_seed_epoch_and_sample_alone(twins, name):
    step = RANDOM[name]
    expected = by_label(twins, step, threads=0)
    assert len(set(expected)) == len(twins)
    assert by_label(twins, step, 1, threads=4, shuffle=True) == expected
    assert not {*by_label(twins, step, epoch=1), *by_label(twins, step, seed=1)} & set(expected)


def test_a_worker_process_draws_the_same(twins):
    def shifted(image):
        return np.float32(image) + random.random() + np.random.normal()

    steps = [PerSample(shifted), lambda batch, rngs: batch | {"image": batch["image"] * rngs[0].random()}]
    assert by_label(twins, steps, processes=1) == by_label(twins, steps, threads=2)


def test_the_training_loop_keeps_its_own_random_numbers_and_threads(twins):
    def draws():
        return [random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()]

    def seed():
        random.seed(1), np.random.seed(2), torch.manual_seed(3)

    seed()
    expected, functions = [draws() for _ in range(3)], (random.random, np.random.normal)
    inside, drawn, found = threading.Event(), threading.Event(), []

    def waiting(image):
        found.append(draws())
        inside.set()
        assert drawn.wait(30)
        return image

    seed()
    reading = threading.Thread(target=first_batch, args=(twins, PerSample(waiting)))
    reading.start()
    assert inside.wait(30)
    during = draws()
    drawn.set()
    reading.join()
    after = draws()
    first_batch(twins, PerSample(waiting), threads=0)
    assert [during, after, draws()] == expected and (random.random, np.random.normal) == functions
    assert {threads for *_, threads in found} == {1}


@pytest.mark.parametrize("picture", [pixels(0), pixels(0, channels=()), pixels(0, channels=(1,)), pixels(0) / 255])
def test_a_pipeline_gives_what_it_gives_in_torchvision(dst, picture):
    pipeline = v2.Compose([v2.Pad(2, 1), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomInvert(1)])
    data = dataset(dst, [{"image": picture}], field=["image:image=image"])
    padding = ((2, 2), (2, 2), (0, 0))[: picture.ndim]
    expected = 1 - np.pad(picture, padding, constant_values=1) / (255 if picture.dtype == np.uint8 else 1)
    np.testing.assert_allclose(first_batch(data, PerSample(pipeline))["image"][0], expected, atol=1e-6)


def test_erasing_follows_normalize_and_leaves_a_functions_arrays_alone(twins):
    held = np.ones((len(twins), 16, 16, 3), np.float32)
    erase = PerSample(v2.RandomErasing(1, value=-9, inplace=True))
    assert (first_batch(twins, lambda _: {"image": held}, erase)["image"].min(axis=(1, 2, 3)) == -9).all()
    assert held.min() == 1
    images, _ = next(iter(adapters.TorchLoader(twins, 8, transform=[Normalize(0, 1), erase])))
    plain = torch.from_numpy(pixels(0, 16, 16) / 255).permute(2, 0, 1).float()
    assert images.is_contiguous() and ((images == -9) | torch.isclose(images, plain)).all() and images.max() > 0


MOVES = {
    "v2": v2.Compose([v2.RandomCrop(24), v2.RandomHorizontalFlip(), v2.ColorJitter(0.5)]),
    "v2, sanitized": v2.Compose([v2.RandomCrop(24), v2.ConvertBoundingBoxFormat("XYWH"), v2.SanitizeBoundingBoxes()]),
    "albumentations": albumentations.Compose([albumentations.RandomCrop(24, 24), albumentations.D4()]),
    "bare": albumentations.RandomCrop(24, 24),
    "with settings": albumentations.Compose(
        [albumentations.RandomCrop(24, 24)], bbox_params=albumentations.BboxParams("yolo", ["classes"], min_area=20)
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_masks_and_boxes_go_through_a_pipeline_with_their_picture(detection, name):
    if name == "v2, sanitized" and torch.__version__ < "2.14":
        pytest.skip("older releases of torchvision take every mask for a stack with one for each box")
    batch, areas = first_batch(detection, PerSample(MOVES[name]), BoxFormat("xyxy")), []
    assert batch["image"].shape == batch["mask"].shape == (12, 24, 24, 3)
    for row, sample in enumerate(scenes(12)):
        rows, columns = batch["mask"][row, ..., 0] - 1, batch["mask"][row, ..., 1] - 1
        moved = dict(zip(sample["box_labels"], sample["instances"][:, rows, columns], strict=True))
        least = 20 if name == "with settings" else 1
        areas += [instance.sum() for instance in moved.values()]
        sure = {label for label, instance in moved.items() if instance.sum() > least}
        assert sure <= set(batch["box_labels"][row]) <= {n for n in moved if moved[n].sum() >= least}
        for box, label, instance in zip(*(batch[n][row] for n in ("boxes", "box_labels", "instances")), strict=True):
            assert_same(instance, moved[label])
            np.testing.assert_allclose(box, Image.fromarray(instance).getbbox(), atol=1e-3)
        if name != "v2":
            assert_same(batch["image"][row], sample["image"][rows, columns])
    assert min(areas) == 0 and max(areas) > 20


def test_a_pipeline_of_one_picture_cannot_leave_masks_behind_unasked(detection):
    with pytest.raises(readers.DatasetError, match=r"would not follow .* fields='image'"):
        first_batch(detection, PerSample(v1.RandomHorizontalFlip()))
    batch = first_batch(detection, PerSample(v1.RandomInvert(1), fields="image"))
    assert_same([batch["image"][1], batch["mask"][1]], [255 - scenes(2)[1]["image"], scenes(2)[1]["mask"]])


def test_views_are_independent_and_are_yielded(photos):
    crop = [RandomResizedCrop(16), RandomFlip()]
    steps = [Views(a=crop, b=crop, whole=[], mirrored=RandomFlip(1)), Normalize(0, 1, fields=["a", "b"])]
    a, b, whole, mirrored, labels = next(iter(adapters.TorchLoader(photos, 12, transform=steps)))
    assert a.shape == b.shape == (12, 3, 16, 16) and a.dtype == torch.float32 and len(labels) == 12
    assert (a != b).flatten(1).any(1).all()
    for row, sample in enumerate(photos):
        assert_same(whole[row].permute(1, 2, 0).numpy(), sample["image"])
        assert_same(mirrored[row].permute(1, 2, 0).numpy(), sample["image"][:, ::-1])
    with pytest.raises(readers.DatasetError, match="second field called 'label'"):
        first_batch(photos, Views(label=crop))


def test_views_of_a_file_are_those_of_its_pixels(photos, dst):
    views = Views(a=[RandomResizedCrop(16), RandomFlip()], b=[RandomCrop(40, padding=9)], c=[RandomCrop(8)])
    decoded = first_batch(dataset(dst, [{"image": sample["image"]} for sample in photos]), views)
    direct = first_batch(photos, views)
    assert_same([direct[name] for name in "abc"], [decoded[name] for name in "abc"])


def test_views_that_favour_the_foreground_see_all_of_a_mask_file(src, dst):
    masks = [(pixels(n, 64, 64, ()) > 250).astype(np.uint8) for n in range(6)]
    write(src, {f"images/{n}.jpg": encode(pixels(n, 64, 64), "JPEG") for n in range(6)})
    converted(write(src, {f"masks/{n}.png": encode(mask) for n, mask in enumerate(masks)}), dst)
    files, crop = readers.open(dst), RandomCrop(8, foreground=1)
    decoded = dataset(dst.with_name("decoded"), [{"image": s["image"], "mask": s["mask"]} for s in files])
    found, expected = (first_batch(data, Views(a=crop, b=crop)) for data in (files, decoded))
    assert files.schema["mask"].encoding and not decoded.schema["mask"].encoding
    assert_same([found[name] for name in expected], list(expected.values()))


class Brighten(Step):
    def draw(self, batch, context):
        return context.uniform(1)[0]

    def apply(self, batch, drawn, context):
        return batch | {
            "image": batch["image"] + drawn[:, None, None, None],
            "gain": drawn,
            "size": drawn * 0 + len(drawn),
        }

    def output_schema(self, schema):
        return {**schema, **{name: readers.Field(name, "array", "float64") for name in ("gain", "size")}}


def test_a_step_of_three_parts_gets_whole_batches_and_its_fields_are_yielded(twins):
    for images, _, gains, sizes in adapters.TorchLoader(twins, 2, transform=Brighten()):
        np.testing.assert_allclose(images[:, 0, 0, 0] - gains, pixels(0, 16, 16)[0, 0, 0])
        assert gains[0] != gains[1] and sizes.tolist() == [2, 2]


def test_only_a_required_second_parameter_gets_generators(twins):
    assert first_batch(twins, lambda batch, scale=2: {"scale": scale})["scale"] == 2


def test_a_crop_does_not_change_which_fields_later_steps_take(dst):
    table = np.arange(16.0).reshape(4, 4)
    batch = first_batch(dataset(dst, [{"image": pixels(0), "table": table}]), RandomCrop(4), RandomFlip(1))
    assert_same(batch["table"][0], table)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda data: readers.Loader(data, 1, transform=MOVES["albumentations"]), r"\[PerSample\(Compose\("),
        (lambda data: readers.Loader(data, 1, transform=[v2.RandAugment()]), r"\[PerSample\(RandAugment\("),
        (lambda data: Views(a=v1.ToTensor()), r"PerSample\(ToTensor\("),
        (lambda data: readers.Loader(data, 1, transform=RandomFlip), r"RandomFlip\(\.\.\.\)"),
        (lambda data: adapters.TorchDataset(data, RandomFlip()), r"TorchLoader\("),
        (lambda data: adapters.TorchDataset(data, transforms=[RandomFlip()]), r"TorchLoader\("),
        (lambda data: adapters.TorchDataset(data, v2.Compose([RandomFlip()])), r"TorchLoader\("),
        (lambda data: adapters.TorchDataset(data, MOVES["bare"]), r"PerSample\(pipeline\)"),
        (lambda data: first_batch(data, PerSample(v2.Compose([RandomFlip()]))), r"TorchLoader\("),
        (lambda data: PerSample(RandomFlip()), "a step already"),
        (lambda data: PerSample([v2.RandAugment()]), r"v2\.Compose"),
        (lambda data: first_batch(data, PerSample(v2.FiveCrop(4))), r"Views\("),
    ],
)
def test_what_is_given_in_the_wrong_place_is_told_the_right_one(twins, make, words):
    with pytest.raises(TypeError, match=words):
        make(twins)


def test_joint_transforms_move_masks_and_boxes_with_the_image(detection, twins):
    sample, fields = scenes(6)[5], list(scenes(1)[0])
    pipeline = v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomInvert(1), v2.ToImage()])
    image, mask, boxes, labels, instances = adapters.TorchDataset(detection, transforms=pipeline, fields=fields)[5]
    assert_same(image.permute(1, 2, 0).numpy(), 255 - sample["image"][:, ::-1])
    assert_same(mask.permute(1, 2, 0).numpy(), sample["mask"][:, ::-1])
    assert_same([labels.numpy(), instances.numpy()], [sample["box_labels"], sample["instances"][..., ::-1]])
    np.testing.assert_allclose(boxes, [Image.fromarray(each).getbbox() for each in instances.numpy()], atol=1e-4)
    plain = adapters.TorchDataset(twins, transforms=lambda image, label: (image.width, -label))
    assert [column.tolist() for column in next(iter(torch.utils.data.DataLoader(plain, 2)))] == [[16, 16], [0, -1]]
    with pytest.raises(ValueError, match="either transforms"):
        adapters.TorchDataset(twins, np.asarray, transforms=pipeline)
