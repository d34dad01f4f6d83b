import pytest

from vlmuq.data.captions import read_pairs

CLEAN = 'image,caption\na.jpg,"A café, at night"\nsub/b.png,Two dogs\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.jpg", "sub/b.png", "sub/twin.png", "twin.PNG"):
        (tmp_path / name).touch()

    def read_text(text, encoding="utf-8"):
        (tmp_path / "c.csv").write_bytes(text.encode(encoding))
        return [(path.name, caption) for path, caption in read_pairs(tmp_path, tmp_path / "c.csv")]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My photos, 2026\n\n" + CLEAN.replace("\n", "\n,\n"),
        "Caption;Note;IMAGE\nA café, at night;;A.JPG\nTwo dogs;x;sub\\b.png\n",
        "File name\t caption \n./a.jpg\tA café, at night\t\nb.png\tTwo dogs\n",
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == [("a.jpg", "A café, at night"), ("b.png", "Two dogs")]


def test_an_exact_path_wins(read):
    assert read("image,caption\ntwin.PNG,x\nsub/twin.png,y") == [
        ("twin.PNG", "x"),
        ("twin.png", "y"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,caption\na.jpg,A cafe, at night", "line 2, has more cells"),
        ('image,caption\na.jpg,"open\nb.png,next', "quote that is not closed"),
        ("image,caption\n\ngone.jpg,x", "line 3: 0 images"),
        ("image,caption\na.jpg,", "caption is empty"),
        ("a.jpg,x", "header row"),
        ("image,caption", "no rows"),
    ],
)
def test_mistakes_name_their_line(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(CLEAN, "cp1252")
