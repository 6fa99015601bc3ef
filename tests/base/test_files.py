import pytest

from invariant_learn._base.saving import atomic_write


def write(path, text, then=lambda: None):
    with atomic_write(path) as draft:
        draft.write_text(text)
        then()


def test_a_failed_write_keeps_the_earlier_file_and_leaves_nothing_else(tmp_path):
    write(tmp_path / "model.onnx", "earlier")
    for name in ("model.onnx", "new.onnx"):
        with pytest.raises(ZeroDivisionError):
            write(tmp_path / name, "half", lambda: 1 / 0)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.onnx": "earlier"}


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(0o600)
    link.symlink_to(file)
    write(link, "new")
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == (
        "new",
        0o600,
        True,
    )


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        write(tmp_path / "absent" / "file", "")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        write(tmp_path, "")
