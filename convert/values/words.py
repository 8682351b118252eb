"""What people's names for files, folders, columns and arrays conventionally mean. Every word list is here."""

import re
from functools import lru_cache

from convert.values.names import SPLITS, stem

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_RUN_TOGETHER = re.compile(
    r"(?i)^([xy](?=(train|test|val)$)|(train|test|val)(?=([xy]|set|data|labels?|batch|annot|masks?|images?)$))"
)
# `Xtr` and `imagesTs`.
_SHORT_SPLIT = re.compile(r"(?:[XYxy]_?|(?:images|labels)(?=T))(tr|te|ts|va|Tr|Te|Ts|Va)")
_SHORT_SPLITS = {"tr": "train", "te": "test", "ts": "test", "va": "val"}


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What a file, folder or array holds.
IMAGES = _set("image images img imgs jpegimages photo photos picture pictures jpg png")
INPUTS = _set("input inputs image images img imgs")
DATA = IMAGES | _set("x data input inputs feature features volume volumes")
PLAIN_PICTURES = _set("original originals raw rgb frame frames")
LABELS = _set("label labels lbl class classes cls category categories target targets")
MASKS = _set(
    "mask masks seg segs segmentation segmentations annotation annotations gt scribble label labels trimap trimaps "
    "groundtruth"
)
MASK_FOLDERS = MASKS | _set(
    "annot anno annos truth truths groundtruths gts manual matte mattes ann anns segmaps semantic"
)
MASK_MARKS = _set("mask masks seg segmentation gt label trimap")
# People wear masks and bottles have labels, so these words may also name a class.
EVERYDAY_MASKS = _set("mask masks label labels truth scribble manual matte mattes ann anns semantic")
WEARING = _set("with without no non not")
# Of several masks, the one that is likeliest to hold the classes.
MAIN_MASKS = _set("class semantic labelids label labels manual gt")
TRUTHS = _set("gt gts groundtruth truth label labels")
# Views of one sample. Arrays named so are fields, however alike they are.
VIEWS = _set(
    "left right noisy clean lr hr low high blur blurred sharp before after source output outputs rgb depth flair imag "
    "anchor query gallery original obs observations state states next ids"
)
# Folders or endings that hold another picture of the same sample, if the names agree too.
PARTNERS = _set(
    "lr hr lq hq depth depths disparity disp normals thermal infrared nir blur blurred sharp hazy rainy target targets "
    "output outputs axial coronal sagittal flair noisy clean"
)
# Of such partners, the one that a model is given.
SPOILT = _set("lr lq blur blurred hazy rainy noisy low")
GIVEN = SPOILT - {"low"} | _set("axial flair")
# Words for two pictures of one thing that may as well be classes, and those of them that come first.
BANDS = _set("red green blue yellow nir")
FIRST_SIDES = _set("low left before pre x source src visible vis rain haze dark shadow")
SIDES = FIRST_SIDES | _set(
    "y post ir color colour gray grey bw sketch sketches edge edges reference ref clear normal enhanced "
    "cleaned restored denoised"
)
RESOLUTIONS = _set("res resolution")
# What a flawless part's class is called.
SOUND = _set("good ok normal")
# Folders that hold the same classes in another style or state.
DOMAINS = _set(
    "photo photos sketch cartoon clipart painting art real product synthetic original augmented raw processed cropped "
    "resized color grayscale segmented day night source target"
)
# What classes are numbered as, unlike videos or patients.
KINDS = _set("character char letter")
GRADES = _set("type grade stage level")
# Only in a folder's name do these stand for a split.
SPLIT_SPELLINGS = {
    **dict.fromkeys(_set("tr trn entrenamiento treino treinamento entrainement latih egitim 训练 训练集"), "train"),
    **dict.fromkeys(_set("validate validacion validación validacao validação validasi 验证 验证集"), "val"),
    **dict.fromkeys(_set("te tst tests prueba pruebas teste uji 测试 测试集"), "test"),
    "evaluation": "evaluation",
}
HELD_OUT = _set("holdout predict prediction predictions pred inference unlabeled unlabelled")
FURTHER_SPLITS = HELD_OUT | _set("query gallery probe")
# Folders that only say where, when or in what form their pictures were saved.
LOTS = _set("cam camera session run folder fold batch part data dataset set png jpg jpeg tif tiff bmp")
STATISTICS = _set("mean std var min max counts weights affine spacing")
# Singular, though they end as plurals do.
SINGULARS = _set("gas bias axis lens atlas canvas pelvis iris")
PARTS = _set("part shard chunk batch block fold")
# Words that add nothing to a split's name, as in `train_set` or `test_images`.
FILLERS = IMAGES | _set("set data dataset split")
UNLABELLED = _set("unknown unlabeled unlabelled nolabel")
ILLUSTRATIONS = _set("preview cover logo teaser banner overview montage thumbnail folder readme")
FIGURES = _set("accuracy acc loss confusion curve plot graph architecture model result results screenshot demo example")
FIGURE_FOLDERS = _set("assets docs doc figures figs plots graphs results runs screenshots static demo examples readme")
DISCARDS = _set("discard discards discarded backup old unused removed excluded trash duplicates")
PREVIEWS = _set("preview previews thumbnail thumbnails thumbs visualization visualizations viz overlay overlays")
# How cameras and scripts begin a file's name.
CAMERAS = IMAGES | _set("dsc dscn dscf pic frame screenshot capture scan sample file pxl im slice tile patch download")
SUBJECTS = _set("patient case scan study series sequence seq video clip sub")
PEOPLE = _set("subject participant person")

# Files.
TABLES = _set("metadata labels label annotations annotation ann captions gt solution groundtruth truth")
# What a dataset's own tools leave, which would otherwise be taken for tables.
BOOKKEEPING = _set("submission wnids checksums md5 requirements")
BOX_FILES = _set("boxes bbox")

# Columns.
FILE_COLUMNS = IMAGES | _set("file filename filepath path fname")
ID_COLUMNS = _set("name id key")
CLASS_COLUMNS = _set("breed species diagnosis dx genus emotion digit synset wnid classname classid labelname labelid")
SPLIT_COLUMNS = _set("split set subset partition usage phase stage dataset")
PARTITIONS = _set("split partition")
PROSE = _set(
    "text caption captions prompt description sentence transcription transcript title comment comments note notes url "
    "question answer author license source date"
)
QUANTITIES = _set("age rating score count width height size year price weight angle id fold")
PREDICTIONS = _set("pred preds predicted prediction predictions")
# Columns that list several classes, and those that outline one of several objects.
TAGS = _set("tags labels classes categories genres attributes findings")
OUTLINES = _set("rle encoded encodedpixels polygon points segmentation")
CIRCUMSTANCES = _set("sex gender version view annotator camera")
BOX_COLUMNS = {
    "xyxy": ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom", "xtl ytl xbr ybr"),
    "cxcywh": ("xcenter ycenter w h", "centerx centery w h", "cx cy w h", "xc yc w h"),
    "xywh": ("x y w h", "xmin ymin w h", "left top w h", "x1 y1 w h"),
}
# What WebDataset's own decoder takes members for.
LABEL_MEMBERS = ("cls", "cls2", "class", "index", "inx", "id")
TEXT_MEMBERS = _set("txt text json jsn transcript xml csv")
# Members that show an archive to be a packed folder of other data.
FOREIGN_MEMBERS = _set("h5 hdf5 parquet mdb tar zip tgz")
# For each field of a pickled batch: the keys of its labels and of its class names, and the text files that name them.
BATCH_LABELS = {
    "label": (
        ("labels", "fine_labels"),
        ("label_names", "fine_label_names", "batches.meta.txt", "fine_label_names.txt"),
    ),
    "coarse_label": (("coarse_labels",), ("coarse_label_names", "coarse_label_names.txt")),
}


def of(name: str) -> list[str]:
    """`trainLabels_2` is train, labels, 2."""
    if short := _SHORT_SPLIT.fullmatch(name):
        return [*of(name[: short.start(1)]), _SHORT_SPLITS[short[1].lower()]]
    return [word.lower() for word in _WORD.findall(_RUN_TOGETHER.sub(r"\1_", name))]


@lru_cache(maxsize=1 << 16)  # each reading asks the same of every folder
def has(name: str, wanted: frozenset[str]) -> bool:
    return not wanted.isdisjoint(of(name))


def split_in(name: str) -> str | None:
    """The split that a name mentions, if it mentions exactly one."""
    found = set(of(name.replace("t10k", "test"))) & set(SPLITS)
    return found.pop() if len(found) == 1 else None


def same_split(first: str, second: str) -> bool:
    """Whether two spellings, such as val and validation, mean one split."""
    return first[:3] == second[:3]


def without_split(name: str) -> str:
    """`train_set_x` and `x_train` are both `x`."""
    if short := _SHORT_SPLIT.fullmatch(name):
        return name[: short.start(1)].rstrip("_")
    split = "t10k" if name.startswith("t10k") else split_in(name)
    pattern = rf"(?i)^{split}([\W_]?set(?=[\W_]|$))?[\W_]*|[\W_]*{split}([\W_]?set)?$|(?<=[\W_]){split}[\W_]+"
    return name if split is None else re.sub(pattern, "", name, count=1)


def is_image(name: str) -> bool:
    return has(name, IMAGES)


def is_data(name: str) -> bool:
    return has(name, DATA)


def is_label(name: str) -> bool:
    # `y` is a label only by itself: `center_y` and `y1` are coordinates.
    return of(name) == ["y"] or has(name, LABELS)


def is_mask(name: str) -> bool:
    return is_label(name) or has(name, MASKS | {"gts"})


def is_statistic(name: str) -> bool:
    return has(name, STATISTICS)


def is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "sis")) and word not in SINGULARS


def is_label_column(name: str) -> bool:
    return is_label(name) or has(name, CLASS_COLUMNS)


def is_prose(name: str) -> bool:
    return has(name, PROSE) and not is_label(name)


def is_table(path: str) -> bool:
    """Whether a file is named as label tables are."""
    return has(stem(path), TABLES) or split_in(stem(path)) is not None


def is_document(name: str) -> bool:
    """Whether a stem is that of a file for people, or for tools. A `license_plates` table is neither."""
    is_licence = name.lower().startswith("licen") and "plate" not in name.lower()
    return is_licence or has(name, BOOKKEEPING | {"readme", "citation", "copying", "changelog"})


def is_class_names(name: str) -> bool:
    found = set(of(name))
    return bool(
        found & {"classes", "classnames", "categories"} or (found & (LABELS | {"y"}) and found & {"name", "names"})
    )


def could_be_class(name: str) -> bool:
    """Whether a name is a plain word such as `cat`, with no number and no conventional meaning."""
    plain = len(name) > 1 and bool(of(name)) and not any(map(str.isdigit, of(name)))
    return plain and not is_mask(name) and not has(name, VIEWS | DATA | STATISTICS | PARTS)
