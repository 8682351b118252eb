"""Annotation files, nested documents and workbooks, each read as a table."""

import base64
import datetime
import io
import json
import zipfile
import zlib

import pytest
from PIL import Image

from convert.sources.tables import nested
from convert.sources.tables.annotations import FORMATS, class_names, read, recognise
from convert.sources.tables.sheets import sheets
from convert.sources.tables.table import TableError
from tests.support import need


def encoded(content):
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def table_of(name, content):
    return read(recognise(name, encoded(content)), encoded(content))


def summary(table):
    names = [name for name in ("file", "label", "caption", "box1", "box2", "box3", "box4") if name in table.columns]
    return [" ".join(row).strip() for row in zip(*(table.columns[name] for name in names), strict=True)]


def coco(*objects, categories=((7, "dog"), (2, "cat"))):
    return {
        "images": [{"id": 9, "file_name": "a.jpg"}, {"id": 4, "file_name": "b.jpg"}],
        "annotations": [{"id": n, "image_id": 9} | item for n, item in enumerate(objects)],
        "categories": [{"id": key, "name": name} for key, name in categories],
    }


def voc(inside):
    return f"<annotation><filename>a.jpg</filename><object><name>person</name>{inside}</object></annotation>"


def cvat(inside):
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    labels += "<label><name>paw</name><type>points</type><parent>dog</parent></label>"
    return f"""<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version><meta><task><labels>{labels}</labels></task></meta>
<image id="0" name="a.jpg" subset="Train">{inside}</image><image id="1" name="b.jpg"/></annotations>"""


def labelme(*shapes, **flags):
    shapes = [{"label": "cat", "shape_type": kind, "points": points, "group_id": None} for kind, points in shapes]
    return {"version": "5.4.1", "flags": flags, "shapes": shapes, "imagePath": "a.jpg", "imageData": None}


def work(*values, **more):
    results = [{"id": "r1", "from_name": "label" if "rectanglelabels" in v else "mood", "value": v} for v in values]
    return {"result": results, "was_cancelled": False} | more


def studio(*annotations, image="a.jpg"):
    return [{"id": 1, "annotations": annotations, "predictions": [work(RECTANGLE)], "data": {"image": image}}]


def via(*shapes, **whole):
    regions = [{"shape_attributes": s, "region_attributes": {"note": "far", "type": "cat"}} for s in shapes]
    return {
        "a.jpg120": {"filename": "a.jpg", "size": 120, "regions": regions, "file_attributes": whole},
        "b.jpg130": {"filename": "b.jpg", "size": 130, "regions": [], "file_attributes": {}},
    }


def bitmap():
    png = io.BytesIO()
    Image.new("1", (5, 3)).save(png, "PNG")
    return {"data": base64.b64encode(zlib.compress(png.getvalue())).decode(), "origin": [10, 20]}


PLACE = {"x": 10, "y": 20.5, "width": 30, "height": 40}
RECTANGLE = PLACE | {"rotation": 0, "rectanglelabels": ["cat"]}
BNDBOX = "<bndbox><xmin>1</xmin><xmax>30</xmax><ymin> 2 </ymin><ymax>40.5</ymax></bndbox>"
CVAT_BOX = '<box label="cat" xtl="1.50" ytl="2" xbr="3" ybr="4" occluded="1"'
SIZE = {"size": {"height": 80, "width": 90}}
VIA_CSV = """filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes
a.jpg,120,"{}",1,0,"{""name"":""rect"",""x"":1,""y"":2,""width"":3,""height"":4}","{""animal"":""cat""}"
b.jpg,130,"{}",0,0,"{}","{}"
"""
EXPORTS = [
    (
        "coco",
        "instances.json",
        coco(
            {"category_id": 7, "bbox": [1, 2.5, 3, 4], "segmentation": {"counts": "x", "size": [1, 1]}, "iscrowd": 1},
            {"category_id": 2, "segmentation": [[0.1, 5, 0.3, 5, 0.3, 7], [0.2, 9, 0.2, 6, 0.1, 6]]},
        ),
        ["a.jpg dog 1 2.5 3 4", "a.jpg cat 0.1 5 0.2 4", "b.jpg"],
    ),
    (
        "coco",
        "nan.json",
        coco({"category_id": 1, "bbox": [1, 2, 3, 4], "area": float("nan")}, categories=[(1, "NaN")]),
        ["a.jpg NaN 1 2 3 4", "b.jpg"],
    ),
    (
        "coco",
        "panoptic.json",
        coco({"segments_info": [{"category_id": 2, "bbox": [1, 2, 3, 4]}]}),
        ["a.jpg cat 1 2 3 4", "b.jpg"],
    ),
    ("coco", "results.json", [{"image_id": 9, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 1}], ["9 3 1 2 3 4"]),
    ("coco_captions", "c.json", coco({"caption": "One."}, {"caption": "Two."}), ["a.jpg One.", "a.jpg Two.", "b.jpg"]),
    ("coco_labels", "train.json", coco({"category_id": 2}), ["a.jpg cat", "b.jpg"]),
    ("yolo", "a.txt", "0 0.50 .5 1 1\r\n\r\n12.0 0.1 0.2 0.3 4e-1 0.9", ["0 0.50 .5 1 1", "12 0.1 0.2 0.3 4e-1"]),
    ("yolo_polygons", "a.txt", "1 .1 .2 .3 .2 .3 .8\n2 .5 .5 .1 .1", ["1 0.2 0.5 0.2 0.6", "2 .5 .5 .1 .1"]),
    ("yolo_pose", "a.txt", "0 0.5 0.5 0.2 0.4 0.1 0.2 2 0.3 0.4 1", ["0 0.5 0.5 0.2 0.4"]),
    (
        "voc",
        "n02085620_7",
        voc(f"<part><name>head</name>{BNDBOX.replace('1', '9')}</part>{BNDBOX}"),
        ["person 1 2 30 40.5"],
    ),
    ("voc", "a.xml", "<annotation><filename>a.jpg</filename></annotation>", []),
    ("kitti", "0.txt", "Car 0.00 0 -1.5 10.5 20 30 40 1.6 1.7 3.6 -0.6 1.7 46.7 -1.59", ["Car 10.5 20 30 40"]),
    ("dota", "P0.txt", "imagesource:GoogleEarth\ngsd:0.1\n5 0 10 5 5 10 0 5 ship 1", ["ship 0 0 10 10"]),
    (
        "keras_yolo",
        "t.txt",
        "my a.jpg 1,2,3,4,0 5,6,7,8,1\nb.jpg",
        ["my a.jpg 0 1 2 3 4", "my a.jpg 1 5 6 7 8", "b.jpg"],
    ),
    (
        "wider_face",
        "gt.txt",
        "0--Parade/a.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \n0--Parade/b.jpg\n1\n1 2 3 4 2 0 0 1 0 0 \n",
        ["0--Parade/a.jpg", "0--Parade/b.jpg face 1 2 3 4"],
    ),
    (
        "labelme",
        "a.json",
        labelme(
            ("rectangle", [[30, 2.0], [4, 10]]), ("circle", [[10, 20], [13, 24]]), ("polygon", [[1, 9], [5, 2], [3, 3]])
        ),
        ["cat 4 2.0 30 10", "cat 5 15 15 25", "cat 1 2 5 9"],
    ),
    ("labelme_flags", "a.json", labelme(__ignore__=False, cat=False, dog=True), ["dog"]),
    (
        "cvat",
        "annotations.xml",
        cvat(
            f'{CVAT_BOX}/><tag label="dog"/><polygon label="dog" points="1,9;5,2;3,3"/>'
            '<ellipse label="dog" cx="10" cy="20" rx="4" ry="2" rotation="90"/>'
        ),
        ["a.jpg cat 1.50 2 3 4", "a.jpg dog 1 2 5 9", "a.jpg dog 8 16 12 24", "b.jpg"],
    ),
    ("cvat_tags", "annotations.xml", cvat('<tag label="dog"/><tag label="cat"/>'), ["a.jpg dog", "a.jpg cat", "b.jpg"]),
    ("label_studio", "p.json", studio(work(RECTANGLE, PLACE | {"choices": ["sad"]})), ["a.jpg cat 10 20.5 30 40"]),
    ("label_studio", "p.json", studio(work(RECTANGLE | {"height": -20})), ["a.jpg cat 10 0.5 30 20.0"]),
    (
        "label_studio",
        "min.json",
        [
            {"image": "a.jpg", "id": 1, "label": [RECTANGLE], "annotator": 1, "annotation_id": 5},
            {"image": "b.jpg", "id": 2},
        ],
        ["a.jpg cat 10 20.5 30 40", "b.jpg"],
    ),
    ("label_studio_choices", "p.json", studio(work({"choices": ["cat", "dog"]})), ["a.jpg cat", "a.jpg dog"]),
    (
        "label_studio_choices",
        "min.json",
        [{"photo": "a.jpg", "type": "raw", "id": 1, "animal": "cat", "annotator": 1, "annotation_id": 5}],
        ["a.jpg cat"],
    ),
    (
        "via",
        "export.json",
        via({"name": "rect"} | PLACE, {"name": "circle", "cx": 9, "cy": 8, "r": 2}),
        ["a.jpg cat 10 20.5 30 40", "a.jpg cat 7 6 4 4", "b.jpg"],
    ),
    (
        "via",
        "project.json",
        {"_via_img_metadata": via({"name": "polygon", "all_points_x": [1, 5, 3], "all_points_y": [9, 2, 3]})},
        ["a.jpg cat 1 2 4 7", "b.jpg"],
    ),
    ("via", "export.csv", VIA_CSV, ["a.jpg cat 1 2 3 4", "b.jpg"]),
    ("via_attributes", "export.json", via(kind={"cat": True, "dog": True}), ["a.jpg cat", "a.jpg dog", "b.jpg"]),
    (
        "createml",
        "a.json",
        [
            {"image": "b.jpg", "annotations": []},
            {"imagefilename": "a.jpg", "annotation": [{"label": "cat", "coordinates": PLACE}]},
        ],
        ["b.jpg", "a.jpg cat 10 20.5 30 40"],
    ),
    (
        "supervisely",
        "a.jpg.json",
        SIZE
        | {
            "tags": [],
            "objects": [
                {"classTitle": "cat", "geometryType": "rectangle", "points": {"exterior": [[1, 2], [3, 4]]}},
                {"classTitle": "dog", "geometryType": "bitmap", "bitmap": bitmap()},
            ],
        },
        ["cat 1 2 3 4", "dog 10 20 14 22"],
    ),
    ("supervisely_tags", "a.jpg.json", SIZE | {"tags": [{"name": "cat", "value": None}], "objects": []}, ["cat"]),
]
each_export = pytest.mark.parametrize(("kind", "name", "content", "rows"), EXPORTS, ids=[e[0] for e in EXPORTS])


def test_every_format_has_an_example():
    assert {export[0] for export in EXPORTS} == set(FORMATS)


@each_export
def test_an_export_is_recognised_and_read(kind, name, content, rows):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        data = encoded(content).decode().encode(encoding)
        assert recognise(name, data) == kind
        table = read(kind, data)
        assert (summary(table), table.faults) == (rows, {})
        assert {len(column) for column in table.columns.values()} == {len(table)}
        assert ("file" in table.columns) != FORMATS[kind].per_picture
        assert ("box1" in table.columns) == bool(FORMATS[kind].boxes)


@each_export
def test_a_cut_or_foreign_file_raises_nothing_but_table_error(kind, name, content, rows):
    data = encoded(content)
    for other in [data[:end] for end in range(0, len(data), 5)] + [encoded(export[2]) for export in EXPORTS]:
        assert recognise(name, other) in {None, *FORMATS}
        try:
            table = read(kind, other)
        except TableError:
            continue
        assert {len(column) for column in table.columns.values()} == {len(table)}


@pytest.mark.parametrize(
    "content",
    [
        "",
        " \n",
        "a.jpg 0\nb.jpg 1",
        "1 0 0 1 0\n2 1 0 0 0",
        "1 60.0 27.0 325.0 304.0",
        "a.jpg " + "1 " * 14,
        "P0: 721.5 0 609.5 0 0 721.5 172.8 0 0 0 1 0",
        "file,label\na.jpg,cat",
        "<html><annotation/></html>",
        '<annotations><image id="1" file="a.jpg" label="cat"/></annotations>',
        [{"image_id": 1, "category_id": 2}],
        [{"image_id": 1, "category_id": 2, "file_name": "a.jpg", "bbox": [1, 2, 3, 4]}],
        {"images": [{"image_id": 1, "category_id": 2}]},
        {"imgHeight": 1, "objects": []},
    ],
)
def test_other_files_are_left_alone(content):
    assert recognise("a.txt", encoded(content)) is None


def test_an_empty_yolo_file_has_no_rows_and_a_bad_line_keeps_its_number():
    assert len(read("yolo", b"")) == 0
    table = table_of("a.txt", "0 .5 .5 .1 .1\n\n0 .5 .5\n0 .5 .5 .1 .1\n0 50 50 10 10")
    assert [table.lines[row] for row in table.faults] == [3, 5]


def test_classes_keep_the_order_of_their_file():
    assert table_of("a.json", coco()).classes == ("cat", "dog")
    assert table_of("a.json", coco(categories=[(0, "cat"), (1, "cat")])).classes == ("cat (0)", "cat")
    assert table_of("a.xml", cvat(f"{CVAT_BOX}/>")).classes == ("dog", "cat")
    options = {"region": {"type": {"options": {"dog": "", "cat": ""}}}}
    project = {"_via_img_metadata": via({"name": "rect"} | PLACE), "_via_attributes": options}
    assert table_of("a.json", project).classes == ("dog", "cat")


def test_extras_stand_beside_their_objects():
    columns = table_of(
        "a.xml", cvat(f'{CVAT_BOX}><attribute name="label">x</attribute></box><tag label="dog"/>')
    ).columns
    assert [columns[name] for name in ("attribute.label", "tags", "split")] == [
        ["x", ""],
        ['["dog"]', ""],
        ["Train", ""],
    ]
    assert table_of("a.txt", "2 .5 .5 .1 .1\n1 .1 .2 .3 .2 .3 .8").columns["polygon"] == [
        "",
        "[[0.1, 0.2], [0.3, 0.2], [0.3, 0.8]]",
    ]
    assert table_of("a.json", EXPORTS[0][2]).columns["iscrowd"] == ["1", "", ""]
    assert table_of("a", voc(f"<difficult>1</difficult>{BNDBOX}")).columns["difficult"] == ["1"]
    assert table_of("a.json", studio(work(RECTANGLE, PLACE | {"choices": ["sad"]}))).columns["mood"] == ["sad"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (cvat(f'{CVAT_BOX} rotation="30.00"/>'), "rotated"),
        (studio(work(RECTANGLE | {"rotation": 30})), "rotated"),
        (coco({"category_id": 2, "bbox": [1, 2, 3, 4, 0.5]}), "rotated"),
        (coco({"category_id": 2, "bbox": [1, 2, 3, 4], "attributes": {"rotation": 30.0}}), "rotated"),
        (voc("<robndbox><cx>5</cx><cy>5</cy><w>2</w><h>4</h><angle>0.5</angle></robndbox>"), "rotated"),
        (
            voc(f"{BNDBOX}<attributes><attribute><name>rotation</name><value>9</value></attribute></attributes>"),
            "rotated",
        ),
        (voc(BNDBOX.replace("30", "")), "four numbers"),
        (coco({"category_id": 3, "bbox": [1, 2, 3, 4]}), "not among the categories"),
        (coco({"category_id": 2, "bbox": [1, 2, 3, 4], "image_id": 5}), "not among the images"),
        (coco({"category_id": 2, "segmentation": {"counts": "x"}}), "neither a box nor a polygon"),
        (studio(work(RECTANGLE), work(RECTANGLE | {"x": 11})), "several annotations"),
    ],
)
def test_an_object_that_cannot_be_trusted_has_a_fault(content, cause):
    assert cause in next(iter(table_of("a", content).faults.values()))


def test_label_studio_counts_each_object_once():
    other = RECTANGLE | {"x": 11}
    for annotations in (
        [work(RECTANGLE), work(RECTANGLE)],
        [work(other, was_cancelled=True), work(RECTANGLE)],
        [work(other), work(RECTANGLE, ground_truth=True)],
    ):
        table = table_of("a.json", studio(*annotations))
        assert (summary(table), table.faults) == (["a.jpg cat 10 20.5 30 40"], {})


@pytest.mark.parametrize(
    ("file", "original"),
    [
        ("/data/upload/1/8f3a2b1c-cat.jpg", "cat.jpg"),
        ("/data/local-files/?d=pets/my%20cat.jpg", "pets/my cat.jpg"),
        ("s3://bucket/pets/cat.jpg", "pets/cat.jpg"),
        ("20240101-cat.jpg", "20240101-cat.jpg"),
    ],
)
def test_label_studio_gives_the_name_before_upload(file, original):
    columns = table_of("a.json", studio(work(RECTANGLE), image=file)).columns
    assert (columns["file"], columns["original"]) == ([file], [original])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(EXPORTS[0][2])[:-20], "cut short"),
        (coco() | {"images": [{"id": 1}, {"id": 1}]}, "same id"),
        (voc(BNDBOX)[:-20], "not valid XML"),
        ('<annotations><track id="0" label="cat"><box frame="0"/></track></annotations>', "CVAT for images"),
        ("a.jpg\n2\n1 2 3 4 0 0 0 0 0 0\n", "line 1"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(TableError, match=cause):
        table_of("a.txt", content)


@pytest.mark.parametrize(
    ("name", "content", "names"),
    [
        ("data.yaml", "nc: 3\nnames: [no, 007, 'a b']", ("no", "007", "a b")),
        ("x/data.yml", "names:\n  2: dog\n  0: cat # first", ("cat", "1", "dog")),
        ("obj.names", "cat\r\ntraffic light\r\n\r\n", ("cat", "traffic light")),
        ("notes.json", {"categories": [{"id": 1, "name": "b"}, {"id": 0, "name": "a"}], "info": {}}, ("a", "b")),
        (
            "label_map.pbtxt",
            "item { id: 2 name: '/m/1' display_name: \"dog\" keypoints { id: 0 } }\n"
            "# item {\nitem {\n name: 'cat',\n id: 1\n}",
            ("0", "cat", "dog"),
        ),
        ("config.yaml", "epochs: 3", None),
        ("graph.pbtxt", 'node { name: "input" }', None),
        ("instances.json", coco(), None),
    ],
)
def test_class_names(name, content, names):
    assert class_names(name, encoded(content)) == names


def columns_of(document):
    return {address: table.columns for address, table in nested.tables(nested.loads(json.dumps(document))).items()}


PETS = {"file": ["a.jpg", "b.jpg"], "label": ["0", "1"]}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            [{"f": "a", "meta": {"label": "null", "at": [1, None]}}, {"f": None}],
            {"": {"f": ["a", ""], "meta.label": ["null", ""], "meta.at": ["[1, null]", ""]}},
        ),
        ({"v": 1, "data": {"train": [["a", 1], ["b"]]}}, {"data/train": {"1": ["a", "b"], "2": ["1", ""]}}),
        (["a.jpg", "b.jpg"], {"": {"1": ["a.jpg", "b.jpg"]}}),
        ({"a.jpg": "cat"}, {"": {"name": ["a.jpg"], "value": ["cat"]}}),
        ([{"a.jpg": "cat"}, {"b.jpg": 2}], {"": {"name": ["a.jpg", "b.jpg"], "value": ["cat", "2"]}}),
        ({"a.jpg": {"name": "Tom"}}, {"": {"name": ["a.jpg"], "value.name": ["Tom"]}}),
        ({"a.jpg": [1, 2], "b.jpg": [3, 4]}, {"": {"name": ["a.jpg", "b.jpg"], "value": ["[1, 2]", "[3, 4]"]}}),
        (
            {"a.jpg": [{"x": 1}, {"x": 2}], "b.jpg": []},
            {"": {"name": ["a.jpg", "a.jpg", "b.jpg"], "x": ["1", "2", ""]}},
        ),
        ({"cat": ["a", "b"], "dog": ["c"]}, {"": {"name": ["cat", "cat", "dog"], "value": ["a", "b", "c"]}}),
        ({"file": ["a.jpg", "b.jpg"], "label": [0, 1]}, {"": PETS}),
        (
            {"a": [{"x": 1}], "b": [{"x": 2}]},
            {"": {"name": ["a", "b"], "x": ["1", "2"]}, "a": {"x": ["1"]}, "b": {"x": ["2"]}},
        ),
        (
            {"f": ["a"], "g": ["b"]},
            {"": {"name": ["f", "g"], "value": ["a", "b"]}, "#columns": {"f": ["a"], "g": ["b"]}},
        ),
    ],
)
def test_the_tables_in_a_document(document, expected):
    assert columns_of(document) == expected


@pytest.mark.parametrize("orient", ["columns", "split", "records", "index"])
def test_what_pandas_writes(orient):
    frame = need("pandas").DataFrame({"file": PETS["file"], "label": [0, 1]})
    found = columns_of(json.loads(frame.to_json(orient=orient)))
    assert list(found) == [""]
    assert found[""].items() >= PETS.items()
    named = columns_of(json.loads(frame.set_index("file").to_json(orient=orient)))[""]
    assert named == {"label": ["0", "1"]} | ({} if orient == "records" else {"name": PETS["file"]})


@pytest.mark.parametrize("count", [2, 5, 500])
@pytest.mark.parametrize("key", ["{}.jpg", "img_{}", "{}"])
def test_addresses_do_not_grow_with_the_records(key, count):
    records = {key.format(n): {"boxes": [{"x": n}], "meta": {"n": n}} for n in range(count)}
    assert list(columns_of({"about": "x", "images": records})) == ["images"]


def test_json_lines_keep_their_spelling_and_their_lines():
    document = nested.loads('# made by hand\n{"a ": 1.50, "b": {"c": [1e3, "é"]}}\n\n{}\n// x\n{"a": true},\n7')
    table = nested.tables(document, flatten=False)[""]
    assert table.columns == {"a": ["1.50", "true", ""], "b": ['{"c": [1e3, "é"]}', "", ""]}
    assert (table.lines, list(table.faults)) == ([2, 6, 7], [2])
    assert nested.loads('{"a": "b"}', records=True) == [{"a": "b"}]
    with pytest.raises(TableError, match="line 2 is not valid JSON"):
        nested.loads('{"a": 1}\n{"a": ')


def test_xml_is_read_like_json():
    xml = '<?xml version="1.0" encoding="GBK"?>'
    xml += '<set><i file="a"><tag>猫</tag><tag>b</tag></i><i file="007"><tag>c</tag></i></set>'
    table = nested.tables(nested.xml_document(xml.encode("gbk")))["i"]
    assert table.columns == {"file": ["a", "007"], "tag": ['["猫", "b"]', '["c"]']}
    assert nested.xml_document(b'<set><i file="a">cat</i></set>') == {"i": [{"file": "a", "text": "cat"}]}
    with pytest.raises(TableError, match="entities"):
        nested.xml_document('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'.encode("utf-16"))


# Written by xlwt, with the cells of `xlsx` below.
XLS = zlib.decompress(
    base64.b64decode(
        "eNrtWE1oU0EQ/vblpfmhSZM2FVolPopWrYVGPChCmypoT5bqRRFBExNtadLW2IPxYrXmKAieFCkUquKl6sUfVFAQ9CBU6kEQhETBi6eCgoc2z9nJ"
        "y09rCg3EQsv7ws7Om93ZnbczO7t5H2e86cnHzRksQRcsyOoO1JTIBBVH/sEDatd1yeZrOxXdxJqCw06OrLHiheuDTfpQ+jsDBY/UN0SBb1ROYgS9"
        "w0NRbRVxgG0ICWlDp1Ap9hTcoeJGE9tVz/QM0wamD7nvS6bdLLnOtJP6psUJzAR72/YacXxcaeE2N1GBp6zzhSW70Ij3Mo4v3xC5vlbsTwyEYuu+"
        "wa/WYgoUBD3RoWhCPttxl7IAAoGAX3XhntzfkUhHPN6RTPrVBtyn5SsItP7+ffF4Gj6KoCn81jXgVz5VvNZM+erKBUj+Z7Hctoxcermc3EEeLyd3"
        "kuOXym8qKjAG/bSQ+ylFgTGh5rJJLBSOxi6k4MJFPkqsiMZHRpPz2CxDiwv1PDsQi1Lkadxb45jb45SnDWcnz6Ls5OI9W0s0gjrmvbxzPfQm8w/m"
        "Zg+H+4KnWDLGJ1Lu3NoqLYSOK1KDlN3cwkbyqG2ssZPpVR51I/PNTH1kN9WtfY0Gc2ic+1zj1laaZzfjU3BbCb+d+NTPI8/8qe/BHcRP92Qu+aY/"
        "ByfRQqsbIX35G0e7aBe3b0k8D+ZrYWS4r0yb/sl2dsXDtivQjcO5DgtwMutlmnuSqyOM/gq/a7H/K/iNXOpnLTfTczzHxFuFnGNRZIZU6f0Tm96d"
        "n9vyo9uq2Eli5VHlmJYyNlgKPulS6vFEMpSRi6ieZ7GsZ4tYa57lNUO5NTNhwoQJEyZMmKgGBN/fChdxugTl7mI247vOApWs+Zlk3eIohuk3Sv/n"
        "DmKI6gSSFcXPBlhFfiyxQp3890KJYzR7AoMIsx2DFccv3aVF6fusWNFTvS1U6fzZSuz8z/P/BbpbGYg="
    )
)
CELLS = ["007", "3", "0.25", "2024-02-29", "2024-02-29T13:05:00", "TRUE"]


def xlsx(last="007"):
    book, out = need("openpyxl").Workbook(), io.BytesIO()
    sheet = book.active
    sheet.title = "labels"
    dates = [datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 13, 5)]
    for row in (["file", " label "], [], [7, 3.0, 0.25, *dates, True], [None, last]):
        sheet.append(row)
    sheet["A3"].number_format = sheet["C9"].number_format = "000"
    book.create_sheet("empty")
    book.save(out)
    return out.getvalue()


def test_both_kinds_of_workbook_give_the_same_cells():
    need("xlrd")
    for data in (xlsx(), XLS):
        assert sheets("a.xls", data) == {"labels": [(1, ["file", "label"]), (3, CELLS), (4, ["", "007"])], "empty": []}
        for end in range(10, len(data) - 600, 400):
            with pytest.raises(TableError, match="cut short"):
                sheets("a.xls", data[:end])


def test_a_workbook_that_is_not_read_says_what_it_is():
    need("xlrd")
    ods = io.BytesIO()
    with zipfile.ZipFile(ods, "w") as archive:
        archive.writestr("content.xml", "<office:document-content/>")
    for data, cause in [
        (ods.getvalue(), "OpenDocument"),
        (XLS.replace("Workbook".encode("utf-16-le"), "Document".encode("utf-16-le")), "not a workbook"),
        (b"<html><table>", "not an Excel workbook"),
        (xlsx("=A3+1"), "cell B4 .* formula"),
    ]:
        with pytest.raises(TableError, match=f"{cause}.* as CSV"):
            sheets("a.xlsx", data)
