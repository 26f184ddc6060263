import base64
import hashlib
import os

import pytest

from llmbatch.errors import RowError
from llmbatch.rows.attachments import MAX_ATTACHMENT_BYTES, Attachments

PNG = b"\x89PNG\r\n\x1a\npixels"


@pytest.fixture
def base(tmp_path):
    base = tmp_path / "data"
    base.mkdir()
    (base / "photo.jpg").write_bytes(PNG)
    (base / "paper.pdf").write_bytes(b"%PDF-1.7")
    (tmp_path / "data-private").mkdir()
    (tmp_path / "data-private/secret.png").write_bytes(PNG)
    return base


def test_a_local_file_is_judged_and_keyed_by_its_content(base):
    (photo,) = Attachments(base, []).describe(" photo.jpg ")
    assert (photo.media_type, photo.name, photo.url) == ("image/png", "photo.jpg", None)
    assert photo.digest == hashlib.sha256(PNG).hexdigest()
    assert base64.b64decode(photo.base64()) == PNG


@pytest.mark.parametrize("cell", [["photo.jpg", "", "paper.pdf"], '["photo.jpg", "paper.pdf"]'])
def test_a_cell_may_list_several(base, cell):
    assert [each.media_type for each in Attachments(base, []).describe(cell)] == [
        "image/png",
        "application/pdf",
    ]


@pytest.mark.parametrize("cell", [None, "", " ", []])
def test_an_empty_cell_has_none(base, cell):
    assert Attachments(base, []).describe(cell) == []


@pytest.mark.parametrize(("name", "media_type"), [("a.PDF?x=1", "application/pdf"), ("200", "image/*")])
def test_a_url_is_passed_on(base, name, media_type):
    url = f"https://files.invalid/{name}"
    (attachment,) = Attachments(base, []).describe(url)
    assert (attachment.url, attachment.digest, attachment.media_type) == (url, url, media_type)


def test_a_file_outside_the_folder_needs_that_folder_named(base):
    secret = base.parent / "data-private/secret.png"
    (base / "link.png").symlink_to(secret)
    for cell in ("../data-private/secret.png", str(secret), secret.as_uri(), "link.png"):
        with pytest.raises(RowError, match="--attach-dir"):
            Attachments(base, []).describe(cell)
        assert Attachments(base, [secret.parent]).describe(cell)[0].name == "secret.png"


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("absent.png", "No such file"),
        ("notes.png", "not a PNG"),
        ("huge.png", "32 MB"),
        ("pipe", "not a file"),
        ("a\0b", "cannot read"),
        ("https://files.invalid/page.html", "not a PNG"),
        ("s3://bucket/a.png", "neither a path nor"),
        (7, "a path or a URL"),
    ],
)
def test_what_cannot_be_attached_fails_the_row(base, cell, cause):
    (base / "notes.png").write_text("text")
    (base / "huge.png").touch()
    os.truncate(base / "huge.png", MAX_ATTACHMENT_BYTES + 1)
    os.mkfifo(base / "pipe")
    with pytest.raises(RowError, match=cause):
        Attachments(base, []).describe(cell)


def test_a_changed_file_is_not_sent_under_its_old_digest(base):
    attachments = Attachments(base, [])
    (before,) = attachments.describe("photo.jpg")
    (base / "photo.jpg").write_bytes(PNG + b"more")
    with pytest.raises(RowError, match="changed"):
        before.base64()
    assert attachments.describe("photo.jpg")[0].digest != before.digest
