import pytest

from vlmuq.data.class_names import (
    CANNOT_TELL,
    NO_CLASS,
    class_indices,
    classes_among,
    match_class,
    read_class_list,
)

CLASSES = ["elephant", "T-shirt", "red", "grade 1", "3"]


@pytest.mark.parametrize(
    ("label", "meant"),
    [
        (" Elephant.", "elephant"),
        ("Grade_1", "grade 1"),
        ("3.0", "3"),
        *((word, NO_CLASS) for word in ("None of these classes", "none", "None_of_the_above")),
        *((word, CANNOT_TELL) for word in ("?", "not sure", "Can\u2019t tell", "unknown")),
        ("zebra", None),
        ("grade 2", None),
    ],
)
def test_what_a_label_means(label, meant):
    assert match_class(label, CLASSES) == meant


@pytest.mark.parametrize(
    ("label", "likely"),
    [
        ("elephants", "elephant"),
        ("elefant", "elephant"),
        ("t shirt", "T-shirt"),
        ("rde", "red"),
        ("red?", "red"),
        ("none of thees", NO_CLASS),
    ],
)
def test_a_near_miss_stops_with_its_likely_meaning(label, likely):
    with pytest.raises(ValueError, match=f"line 2: .* Did you mean '{likely}'"):
        match_class(label, CLASSES, "line 2")


def test_a_class_may_be_called_none():
    assert class_indices(["none", "?", NO_CLASS, None], ["dent", "None"]) == [1, -1, -1, -1]
    assert classes_among(["none", "dent", "?"] * 30) == ["dent", "none"]
    assert classes_among(["cat", "dog"] * 100 + ["none", "unsure"] * 3) == ["cat", "dog"]


def test_a_rare_slip_is_no_class():
    with pytest.raises(ValueError, match=r"'elephants' is rare .* Did you mean 'elephant'"):
        classes_among(["elephant", "lion"] * 50 + ["elephants"] * 3)
    assert classes_among(["glass", "glasses"] * 50) == ["glass", "glasses"]


@pytest.mark.parametrize(
    "text",
    [
        "cat, dog, bird",
        "\ufeff# pets\r\ncat  # the usual\r\n\r\ndog \r\nbird\r\n",
        "cat;dog;bird;",
        "cat,\ndog,\nbird",
        "1. cat\n2. dog\n3. bird",
        "- cat\n- dog\n- bird",
        "Class\ncat\ndog\nbird\nnone of these",
        '[\n  "cat",\n  "dog",\n  "bird"\n]',
    ],
)
def test_class_lists(text, tmp_path):
    (file := tmp_path / "classes.txt").write_bytes(text.encode())
    assert read_class_list("cat,dog,bird") == read_class_list(str(file)) == ["cat", "dog", "bird"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat, dog\nbird, fish", "is 'cat, dog' one class or 2"),
        ("cat,Cat", "would be one class"),
        ("gone.txt", "Cannot read gone.txt"),
    ],
)
def test_doubtful_class_lists(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_class_list(text)
