import json
import shutil
import subprocess

import pytest

from gpu_blur import score, tag, undo_tags
from tests.destinations.test_quarantine import contents
from tests.support.commands import run
from tests.support.photos import blurred_jpeg, sharp_jpeg, write
from tests.support.required import needs

# As Lightroom writes one: settings in attributes, and no packet wrapper.
LIGHTROOM = """<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="Adobe XMP Core 7.0">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" xmp:Rating="4" crs:Exposure2012="+0.50"
    crs:CameraProfile="Süß &amp; &#xA;warm">
   <crs:ToneCurvePV2012><rdf:Seq><rdf:li>0, 0</rdf:li></rdf:Seq></crs:ToneCurvePV2012>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""


def exiftool(*arguments):
    needs(shutil.which("exiftool"), "exiftool is not installed")
    return subprocess.check_output(["exiftool", "-q", "-overwrite_original", *arguments])


def tags_of(path):
    return json.loads(exiftool("-json", "-struct", "-xmp:all", "-warning", path))[0]


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    for name in ("plain", "raw", "edited", "embedded"):
        write(folder / f"{name}.jpg", blurred_jpeg())
    write(folder / "sharp.jpg", sharp_jpeg())
    for name in ("raw.CR2", "plain.NEF"):
        write(folder / name, b"raw")
    write(folder / "raw.xmp", LIGHTROOM.encode())
    lists = ["-subject=cat", "-hierarchicalsubject=pets|cat", "-tagslist=pets/cat"]
    exiftool(*lists, "-title=Tom & <Jerry>", "-xmp:gpslatitude=1.5", folder / "edited.jpg.xmp")
    exiftool("-xmp:subject=dog", "-xmp:rating=2", folder / "embedded.jpg")
    score(folder, tmp_path / "out")
    return folder


def test_exiftool_reads_the_keyword_and_all_else_is_unchanged(photos, tmp_path):
    before, old = (
        contents(photos),
        {own: tags_of(photos / own) for own in ("raw.xmp", "edited.jpg.xmp")},
    )
    assert len(run("tag", tmp_path / "out").stdout.splitlines()) == 8 and contents(photos) == before
    run("tag", tmp_path / "out", "--yes")
    after = contents(photos)
    assert sorted(name for name in after if after[name] != before.get(name)) == [
        *("edited.jpg.xmp", "embedded.jpg.xmp", "plain.NEF.xmp", "plain.jpg.xmp", "plain.xmp"),
        *("raw.CR2.xmp", "raw.jpg.xmp", "raw.xmp"),
    ]
    assert tags_of(photos / "raw.xmp") == old["raw.xmp"] | {"Subject": ["blurred"]}
    edited = old["edited.jpg.xmp"]
    lists = {
        own: [*edited[own], "blurred"] for own in ("Subject", "HierarchicalSubject", "TagsList")
    }
    assert tags_of(photos / "edited.jpg.xmp") == edited | lists
    inherited = tags_of(photos / "embedded.jpg.xmp")
    assert (inherited["Subject"], inherited["Rating"]) == (["dog", "blurred"], 2)
    assert tags_of(photos / "raw.CR2.xmp")["Rating"] == 4
    assert tag(tmp_path / "out", yes=True).left == {"tagged already": 4}
    run("tag", tmp_path / "out", "--undo")
    assert contents(photos) == before


def test_undo_keeps_later_edits_and_a_keyword_of_the_users_own(photos, tmp_path):
    exiftool("-subject+=blurred", photos / "raw.xmp")
    tag(tmp_path / "out", yes=True)
    exiftool("-rating=5", "-subject+=mine", photos / "plain.xmp", photos / "raw.xmp")
    assert not undo_tags(tmp_path / "out").problems
    assert tags_of(photos / "plain.xmp")["Subject"] == ["mine"]
    assert tags_of(photos / "raw.xmp")["Subject"] == ["blurred", "mine"]


def test_a_damaged_sidecar_is_named_and_untouched(photos, tmp_path):
    write(photos / "raw.xmp", damaged := LIGHTROOM[:300].encode())
    assert "raw.xmp (it is not valid XML" in run("tag", tmp_path / "out", "--yes", status=1).stderr
    assert (photos / "raw.xmp").read_bytes() == damaged and (photos / "plain.xmp").exists()
