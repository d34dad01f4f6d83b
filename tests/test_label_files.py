import base64
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from vlmuq.data.datasets import load_dataset
from vlmuq.data.images import image_digest
from vlmuq.data.label_files import classes_of, is_triage_sheet, read_labels
from vlmuq.data.sheets import ImageFinder

PAIR = {"a17.jpg": "ok", "sub/my pump.jpg": "dent"}


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 60).save(folder / name)


@pytest.fixture
def photos(tmp_path):
    make(tmp_path / "photos", *PAIR)
    return tmp_path / "photos"


@pytest.fixture
def read(tmp_path, photos):
    def read_file(content, name="labels.csv", **columns):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        labels = read_labels(tmp_path / name, ImageFinder(photos), **columns)
        return {row.path.relative_to(photos).as_posix(): row.name for row in labels}

    return read_file


def lines(*records):
    return "\n".join(map(json.dumps, records))


def annotation(*choices, **more):
    result = {"from_name": "state", "type": "choices", "value": {"choices": choices}}
    return {"id": 1, "result": [result], "was_cancelled": False} | more


def task(image, *annotations):
    guesses = [annotation("a model's")]
    return {"id": 1, "data": {"image": image}, "annotations": annotations, "predictions": guesses}


def ground_truth(name, **more):
    return {"class-name": name, "type": "groundtruth/image-classification"} | more


def labelbox(image, name):
    question = {"name": "state", "radio_answer": {"name": name}}
    labels = [{"annotations": {"objects": [], "classifications": [question]}}]
    return {"data_row": {"id": "c1", "external_id": image}, "projects": {"p": {"labels": labels}}}


CLOUD = base64.urlsafe_b64encode(b"s3://bucket/sub/my pump.jpg").decode()
SPELLINGS = [
    "my pump",
    "MY PUMP.JPEG",
    r"C:\work\photos\sub\my pump.jpg",
    r"\\server\share\my pump.jpg",
    "/home/ann/elsewhere/my pump.jpg",
    "photos/sub/my pump.jpg",
    "file:///C:/work/my%20pump.jpg",
    "/data/upload/3/9f2c41ab-my_pump.jpg",
    "/data/local-files/?d=work/sub/my%20pump.jpg",
    "/data/local-files/?d=sub%5Cmy+pump.jpg",
    f"/tasks/7/presign/?fileuri={CLOUD}",
    "s3://bucket/sub/my pump.jpg",
    "https://example.com/my%20pump.jpg?Signature=a%2Fb/c&Expires=1",
    f"my-pump_jpg.rf.{'0f' * 16}.jpg",
]
TABLES = {
    "Label Studio": "annotation_id,annotator,choice,created_at,id,image,lead_time\n"
    "4,1,ok,2026-01-01,1,/data/upload/3/9f2c41ab-a17.jpg,2.5\n"
    "5,1,dent,2026-01-02,2,/data/upload/3/0a1b2c3d-my_pump.jpg,3.1\n6,1,,2026-01-02,3,x.jpg,1",
    "Kaggle": "id,breed\na17,ok\nmy pump,dent",
    "no header": "a17.jpg,ok\nmy pump.jpg,dent",
    "no header, no suffix": "a17,ok\nmy pump,dent",
    "label first": "ok\ta17.jpg\ndent\tmy pump.jpg",
    "German": "Prüfung, Mai\n\nZustand;Datei\nok;a17.jpg\ndent;my pump.jpg\n;\n",
    "pandas": ",file_name,class_id,class_name\n0,a17.jpg,0,ok\n1,my pump.jpg,1,dent",
    "comments": "# by Ann, Bo, Cy\npath,label\n# checked, twice, too\na17.jpg,ok\nmy pump.jpg,dent",
    "more columns": "path,site,label,category\na17.jpg,A,ok,pump\nmy pump.jpg,B,dent,valve",
    "Roboflow": "filename, dent, ok, Unlabeled\na17, 0, 1, 0\nmy pump, 1, 0, 0\nx, 0, 0, 1",
    "one-hot": "id,ok,dent\na17,1.0e+00,0.0e+00\nmy pump,0,1\nTotal,7,7",
    "gaps": "path,label\na17.jpg,ok\nmy pump.jpg,dent\na17.jpg,#N/A\na17.jpg,NaN",
    "Vertex AI": "test,gs://b/a17.jpg,ok\ngs://b/x.jpg\ngs://b/my pump.jpg,dent",
    "spaces": "a17.jpg ok\nsub/my pump.jpg dent",
    "lists": 'image,labels\na17.jpg,[\'ok\']\nmy pump.jpg,"[""dent""]"',
    "UTF-16": "path\tlabel\r\na17.jpg\tok\r\nmy pump.jpg\tdent\r\n".encode("utf-16"),
    "triage": "path,label,review,confirmed\na17.jpg,ok,false,x\nmy pump.jpg,dent,true,WAHR\n"
    "x.jpg,a model's,false,false",
}
EXPORTS = {
    "label-studio.json": [
        task("/data/upload/3/9f2c41ab-a17.jpg", annotation("ok"), annotation("ok")),
        task("s3://b/my pump.jpg", annotation("dent"), annotation("ok", was_cancelled=True)),
        task("s3://b/x.jpg"),
    ],
    "label-studio-min.json": [
        {"image": image, "id": n, "state": name, "annotator": 1, "lead_time": n / 3}
        for n, (image, name) in enumerate(PAIR.items())
    ],
    "hugging-face.jsonl": lines(*({"file_name": i, "label": name} for i, name in PAIR.items())),
    "vertex.jsonl": lines(
        {"imageGcsUri": "gs://b/a17.jpg", "classificationAnnotation": {"displayName": "ok"}},
        {
            "imageGcsUri": "gs://b/my pump.jpg",
            "classificationAnnotations": [{"displayName": "dent"}],
        },
    ),
    "sagemaker.manifest": lines(
        {"source-ref": "s3://b/a17.jpg", "job": 0, "job-metadata": ground_truth("ok")},
        {"source-ref": "s3://b/my pump.jpg", "job": 1, "job-metadata": ground_truth("dent")},
        {
            "source-ref": "s3://b/a17.jpg",
            "job-metadata": ground_truth("a model's", **{"human-annotated": "no"}),
        },
    ),
    "labelbox.ndjson": lines(*(labelbox(*pair) for pair in PAIR.items())),
    "cvat.xml": '<annotations><image id="0" name="a17.jpg"><tag label="ok"/><box label="bolt"/>'
    '</image><image name="my pump.jpg"><tag label="dent"/></image></annotations>',
    "datumaro.json": {
        "categories": {"label": {"labels": [{"name": "ok"}, {"name": "dent"}]}},
        "items": [
            {"id": image[:-4], "annotations": [{"type": "label", "label_id": n}]}
            for n, image in enumerate(PAIR)
        ],
    },
    "coco.json": {
        "images": [{"id": n, "file_name": image} for n, image in enumerate(PAIR)],
        "categories": [{"id": 5, "name": "ok"}, {"id": 6, "name": "dent"}],
        "annotations": [{"image_id": n, "category_id": n + 5} for n in range(2)],
    },
    "fiftyone.json": {"classes": ["dent", "ok"], "labels": {"a17": 1, "my pump": 0, "x": None}},
    "create-ml.json": [{"image": image, "annotations": [name]} for image, name in PAIR.items()],
    "array.jsonl": [{"image": image, "label": name} for image, name in PAIR.items()],
    "pandas.json": {"image": dict(enumerate(PAIR)), "label": dict(enumerate(PAIR.values()))},
    "by-image.json": PAIR,
    "by-class.json": {name: [image] for image, name in PAIR.items()},
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_name_is_matched_however_it_is_spelt(read, name):
    assert read(f"id,image,choice\n1,{name},dent") == {"sub/my pump.jpg": "dent"}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(read, kind):
    assert read(TABLES[kind]) == PAIR


@pytest.mark.parametrize("name", EXPORTS)
def test_exports(read, name):
    assert read(EXPORTS[name], name) == PAIR


def test_a_workbook(read, photos, tmp_path):
    make(photos, "0042.png")
    text = '<c t="inlineStr"><is><t>{}</t></is></c>'.format
    rows = [text("Pumps"), text("id") + text("label"), "<c><v>42</v></c>" + text("grün")]
    relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="r" Type="{relation}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{relation}"><sheets><sheet name="A" sheetId="1" '
        'r:id="r"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships><Relationship Id="r" Type="{relation}/'
        'worksheet" Target="worksheets/sheet1.xml"/></Relationships>',
        "xl/worksheets/sheet1.xml": "<worksheet><sheetData><row>"
        + "</row><row>".join(rows)
        + "</row></sheetData></worksheet>",
    }
    with zipfile.ZipFile(tmp_path / "book", "w") as book:
        for name, xml in parts.items():
            book.writestr(name, xml)
    assert read((tmp_path / "book").read_bytes(), "labels.xlsx") == {"0042.png": "grün"}


def test_numbered_classes_get_their_names(read, tmp_path):
    (tmp_path / "synsets.txt").write_text("dent\nok\n")
    assert read("a17 1\nsub/my pump.jpg 0", "train.txt") == PAIR


def test_label_studios_folder_of_annotations(photos, tmp_path):
    (folder := tmp_path / "target").mkdir()
    for n, (image, name) in enumerate(PAIR.items()):
        stored = annotation(name, task={"data": {"image": f"s3://b/{image}"}})
        (folder / str(n)).write_text(json.dumps(stored))
    assert [row.name for row in read_labels(folder, ImageFinder(photos))] == ["ok", "dent"]


@pytest.mark.parametrize("name", ["~scan.png", "#1.png", "50%20.png", "'=x.png", "a b,c.png"])
def test_odd_file_names(read, photos, name):
    make(photos, file := name.removeprefix("'"))
    assert read(f'path,label\n"{name}",cat') == {file: "cat"}


def test_a_header_is_told_from_a_row(read, photos, capfd):
    make(photos, "image.png")
    assert (
        read("image,kind\na17,ok") == read("a17,ok") == read("gone,ok\na17,ok") == {"a17.jpg": "ok"}
    )
    assert "'gone' (line 1)" in capfd.readouterr().err


def test_a_counter_is_not_the_image_column(read, photos):
    make(photos, "1.jpg", "2.jpg")
    right = {"2.jpg": "1", "1.jpg": "2"}
    assert read("id,image,label\n1,2.jpg,1\n2,1.jpg,2") == right
    assert read(",id,label\n1,2,1\n2,1,2") == read("id,image_id,label\n1,2,1\n2,1,2") == right


def test_a_few_missing_files_are_named_and_many_stop(read, photos, capfd):
    make(photos, *(f"{n}.png" for n in range(29)))
    assert len(read("\n".join(f"{n}.png,cat" for n in range(30)))) == 29
    said = capfd.readouterr().err
    assert "29 of 30" in said and "'29.png' (line 30)" in said
    with pytest.raises(ValueError, match="31 of 60 rows name no image"):
        read("\n".join(f"{n}.png,cat" for n in range(60)))


def test_a_label_never_passes_to_a_namesake(read, photos):
    make(photos, "cat/2.jpg", "dog/1.jpg", "a_1.jpg", "b.png", "test/3.jpg")
    gone = "cat/1.jpg,cat\na-1.jpg,cat\nb.jpg,cat\ntrain/3.jpg,cat\n"
    assert read(gone + "cat/2.jpg,cat") == {"cat/2.jpg": "cat"}
    assert read("extra/a17.jpg,dent\nC:/photos/a17.jpg,ok") == {"a17.jpg": "ok"}


def test_images_beside_the_file_beat_a_tail(photos, tmp_path):
    make(tmp_path, "old/a17.jpg")
    (file := tmp_path / "labels.csv").write_text("old/a17.jpg,ok")
    assert read_labels(file, ImageFinder(photos))[0].path == tmp_path / "old/a17.jpg"
    (file := tmp_path / "old/labels.csv").write_text("a17.jpg,ok")
    with pytest.raises(ValueError, match="could be"):
        read_labels(file, ImageFinder(photos))


@pytest.mark.parametrize(
    "rows",
    [
        "x.png,ok\nx.png,dent",
        "x.png,ok|rust",
        "x.png,dent ok",
        'x.png,"ok, dent"',
        'x.png,"{""choices"": [""ok"", ""rust""]}"',
    ],
)
def test_several_labels_are_named_and_never_cut_to_one(read, photos, rows, capfd):
    make(photos, "x.png")
    assert read(f"path,label\na17.jpg,ok\nmy pump.jpg,dent\n{rows}") == PAIR
    assert "several labels (1): x.png (line 4: " in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\ntwin.jpg,ok", "line 2: 'twin.jpg' could be .*--image-column"),
        ("before,after,label\na17.jpg,my pump.jpg,ok", "'before', 'after'.*--image-column"),
        ("image,kind,colour\na17.jpg,ok,red", "'kind', 'colour'.*--label-column"),
        ("path,label,label_corrected\na17.jpg,ok,dent", "'label_corrected'.*--label-column"),
        ("path,ok,dent\na17.jpg,1,1", "several labels"),
        ("path,label,probability\na17.jpg,ok,0.9", "without its column confirmed"),
        ("path,label,content\na17.jpg,ok,h12", "without its column confirmed"),
        ("path,label,confirmed\na17.jpg,ok,maybe", "line 2: confirmed is 'maybe'"),
        ("path,label,confirmed\na17.jpg,ok,", "no row with confirmed"),
        ('id,label,notes\na17,ok,"5 inch\nmy pump,dent,', "line 2, has a quote"),
        ("path,label\na17.jpg,grün".encode("cp1252"), "line 2, is not UTF-8"),
        ("path,notes\na17.jpg,fine", "no labels.*--label-column"),
        ("", "no rows"),
    ],
)
def test_doubt_names_its_cause_and_its_cure(read, photos, text, cause):
    make(photos, "x/twin.jpg", "y/twin.jpg")
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_the_flags_settle_it(read):
    text = "before,after,kind,colour\nmy pump.jpg,a17.jpg,ok,red"
    assert read(text, image_column="After", label_column="4") == {"a17.jpg": "red"}
    with pytest.raises(ValueError, match="no column 'size' for --label-column"):
        read(text, image_column="after", label_column="size")


def test_a_sheet_is_known_by_its_header(tmp_path, photos):
    (tmp_path / "damaged.csv").write_bytes(b'Mine\npath;label;Confirmed\na.jpg;gr\xfcn;"x;;;')
    (tmp_path / "plain.csv").write_text("path,label\na.jpg,confirmed")
    others = ["plain.csv", "gone.csv", "photos", "photos/a17.jpg"]
    assert is_triage_sheet(tmp_path / "damaged.csv")
    assert not any(is_triage_sheet(tmp_path / name) for name in others)


def test_two_folders_that_would_merge_are_refused(tmp_path, photos):
    make(tmp_path / "sorted", "sea lake/1.png", "SeaLake/2.png")
    for reader in (load_dataset, lambda folder: read_labels(folder, ImageFinder(photos))):
        with pytest.raises(ValueError, match="'SeaLake' and 'sea lake' would be one class"):
            reader(tmp_path / "sorted")


def test_a_small_folder_is_a_class_whatever_its_name(tmp_path, photos):
    make(
        tmp_path / "sorted", *(f"glass/{n}.png" for n in range(30)), "glasses/1.png", "other/1.png"
    )
    labels = read_labels(tmp_path / "sorted", ImageFinder(photos))
    assert classes_of(labels) == ["glass", "glasses", "other"]


def test_a_sheet_as_a_data_set(tmp_path):
    make(tmp_path, *(f"{folder}/{n}.png" for folder in ("other", "photos") for n in range(5)))
    answers = ["cat,x", "Dog,x", "none of these,x", "?,x", "bird,false"]
    rows = [
        f"{n}.png,{answer},h{image_digest(tmp_path / f'photos/{n}.png')[:12]}"
        for n, answer in enumerate(answers)
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["path,label,confirmed,content", *rows]))
    dataset = load_dataset(str(tmp_path / "sheet.csv"))
    assert (dataset.name, dataset.class_names) == ("sheet", ["cat", "Dog"])
    assert [*dataset.splits["all"].images] == [tmp_path / f"photos/{n}.png" for n in range(2)]


def test_splits_come_from_a_column_a_file_name_or_a_folder(tmp_path):
    make(tmp_path, *(f"{split}/{n}.png" for split in ("train", "test") for n in (1, 2)))
    (tmp_path / "train.csv").write_text("id,label\n1,a\n2,b")
    (tmp_path / "all.csv").write_text("id,label,split\n1,a,TRAIN\n2,b,train\n1,b,test")
    for split, text in {"train": "1.png,a\n2.png,b", "test": "1.png,b"}.items():
        (tmp_path / split / "metadata.csv").write_text(f"file_name,label\n{text}")
    assert load_dataset(tmp_path / "train.csv").splits["all"].images[0] == tmp_path / "train/1.png"
    for source in (tmp_path / "all.csv", tmp_path):
        splits = load_dataset(source).splits
        assert {s: splits[s].labels.tolist() for s in splits} == {"train": [0, 1], "test": [1]}


def test_a_competitions_training_labels_never_go_to_its_test_images(tmp_path):
    make(tmp_path, "train/1.png", "train/2.png", "train/x.png", "test/1.png", "test/2.png")
    (tmp_path / "trainLabels.csv").write_text("id,label\n1,a\n2,b")
    (tmp_path / "labels.csv").write_text("id,label\nx,a")
    (tmp_path / "mine.csv").write_text("id,label\n1,a")
    find = ImageFinder(tmp_path / "test")
    found = [read_labels(tmp_path / f"{n}.csv", find)[0] for n in ("trainLabels", "labels", "mine")]
    assert [row.path.parent.name for row in found] == ["train", "train", "test"]


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


SAMPLES = [("t.csv", as_bytes(text)) for text in TABLES.values()]
SAMPLES += [(name, as_bytes(content)) for name, content in EXPORTS.items()]
SCRAPS = st.binary(max_size=8) | st.sampled_from(
    [
        *(bytes([byte]) for byte in b'\n\r",;|\t[]{}/\\%?~#0'),
        b"null",
        b"a17.jpg",
        b"gs://",
        b"\\u0000",
    ]
)


@st.composite
def any_file(draw):
    name, content = SAMPLES[draw(st.integers(0, len(SAMPLES) - 1))]
    for start, length, scrap in draw(
        st.lists(st.tuples(*[st.integers(0, 400)] * 2, SCRAPS), max_size=4)
    ):
        start %= len(content) + 1
        content = content[:start] + scrap + content[start + length % 12 :]
    values = st.recursive(
        st.none() | st.integers() | st.sampled_from(["a17.jpg", "ok", "\ud800", "\0"]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(
                st.sampled_from(["image", "label", "data", "labels", "classes"]), inner
            )
        ),
    )
    suffixes = st.sampled_from(["b.csv", "b.txt", "b.json", "b.xml", "b.xlsx", "b.xls", "b.ods"])
    return draw(
        st.builds(lambda: (name, content))
        | st.tuples(suffixes, st.binary() | st.lists(SCRAPS).map(b"".join))
        | st.tuples(st.just("v.json"), values.map(lambda value: json.dumps(value).encode()))
    )


@settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=[*HealthCheck])
@given(any_file())
def test_any_bytes_give_labels_or_a_message_that_names_the_file(read, file):
    name, content = file
    try:
        labels = read(content, name)
    except ValueError as error:
        assert name in str(error)
    else:
        assert labels and labels.keys() <= PAIR.keys() and all(labels.values())
