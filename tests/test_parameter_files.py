import pytest

from vlmuq.experiments.runs.parameters import parse, read_file


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "p.yaml").write_text(text)
        return parse(read_file(tmp_path / "p.yaml"))

    return read_text


@pytest.mark.parametrize("name", ["2024_05", "2024-05-01", "007", "1.10", "12:30", "no", "2024"])
def test_a_name_stays_as_typed(read, name):
    parameters = read(f"dataset: {name}\nood: [{name}]")
    assert (parameters.dataset, parameters.ood) == (name, (name,))


def test_numbers_and_switches_keep_their_meaning(read):
    found = read("epochs: 010\nlabels: 1_000\ntrain_fraction: .50\nfast: yes\nforce: off\nood: ~")
    assert (found.epochs, found.labels, found.train_fraction) == (10, 1000, 0.5)
    assert (found.fast, found.force, found.ood) == (True, False, None)


def test_a_name_given_twice_is_refused(read):
    with pytest.raises(ValueError, match="dataset is given 2 times"):
        read("dataset: a\ndataset: b")
