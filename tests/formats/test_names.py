"""Names files, and the other files that people give in their place."""

import pytest

from darknet_py import DarknetError
from darknet_py.formats.data import read_names
from support.helpers import write


@pytest.mark.parametrize(("classes", "names"), [(2, ["cat", "dog"]), (3, ["cat", "1", "dog"]), (None, ["cat", "dog"])])
def test_a_blank_line_is_read_so_that_the_count_fits(classes, names, notices):
    assert read_names(write("a.names", "cat\n\ndog\n\n"), classes) == names
    assert "a.names:2: this blank line" in notices()


@pytest.mark.parametrize("file", ["data.yaml", "data.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "nc: 3\nnames: [no, 007, 'hot dog']",
        "train: ../a\nnames:\n- no\n- 007\n- hot dog  # a comment",
        "names:\n\xa0\xa0-\xa0no\n\xa0\xa0- 007\n\xa0\xa0- hot dog",
        "names:\n  2: hot dog\n  0: no\n  1: 007\n",
    ],
)
def test_a_yaml_gives_its_names(file, text):
    assert read_names(write(file, text)) == ["no", "007", "hot dog"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("a.yaml", "train: images", "it has no names"),
        ("a.yaml", "nc: 3\nnames: [a, b]", "nc is 3, but there are 2"),
        ("a.yaml", "names: {1: a, 2: b}", "the numbers 0 to 1"),
        ("a.yaml", "names: [[a], b]", "a name for each class"),
        ("a.yaml", "nc: 1\nnames: a: b", r"a.yaml:2: this is not valid yaml"),
        ("a.json", '{\n  "categories": [\n  ]\n}', "json"),
        ("a.txt", '[\n  {\n    "id": 1}]', "json"),
        ("a.txt", "['a', 'b']", "a list in brackets"),
        ("a.txt", "{0: 'a',\n 1: 'b'}", "a list in brackets"),
        ("a.xml", '<?xml version="1.0"?>\n<annotation/>', "XML"),
        ("a.pbtxt", "item {\n id: 1\n}", "label map"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", "a file of boxes"),
        ("a.txt", "a/1.jpg\na/2.jpg", "a list of images"),
        ("a.csv", "0,cat\n1,dog", "several columns"),
    ],
)
def test_another_file_is_never_taken_line_by_line(file, text, message):
    with pytest.raises(DarknetError, match=message):
        read_names(write(file, text))


def test_signs_can_be_classes():
    names = ["[", "{", '"', "#", "'", "<", "tench, Tinca tinca"]
    assert read_names(write("a.names", "\n".join(names))) == names
