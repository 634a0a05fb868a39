import io
import random
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

import span
from span.data.files import read_file


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x/data.pkl", b"")


NPY = written(lambda file: np.save(file, np.zeros((2, 2))))
SOUND = {
    "x.npy": NPY,
    "x.npz": written(lambda file: np.savez_compressed(file, x=np.arange(9))),
    "x.wav": written(lambda file: wavfile.write(file, 8000, np.arange(9, dtype=np.int16))),
    "x.png": written(lambda file: Image.new("RGB", (3, 2)).save(file, "PNG")),
    "x.jpg": written(lambda file: Image.new("RGB", (3, 2)).save(file, "JPEG")),
    "x.bmp": written(lambda file: Image.new("RGB", (3, 2)).save(file, "BMP")),
}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.npy", b"", "is empty"),
        ("x.npy", NPY[:-3], "not one array"),
        ("x.npy", NPY.replace(b"2), }", b"2 , }"), "not one array"),
        ("x.npy", written(lambda file: np.save(file, np.array([{}]))), "without pickle"),
        ("x.npz", SOUND["x.npz"][:-30], "damaged .npz"),
        ("x.pt", written(zipped), "torch.save"),
        ("x.wav", b"ID3 an mp3 file", "not a whole WAV"),
        ("x.png", b"<html>", "not a picture"),
        ("x.csv", b"1,2,3", "numpy.save"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(span.InputError, match=f"{name}: .*{message}"):
        read_file(tmp_path / name)


@pytest.mark.parametrize("name", SOUND)
def test_the_content_says_what_a_file_is(tmp_path, name):
    for path in (own := tmp_path / name, renamed := tmp_path / "input"):
        path.write_bytes(SOUND[name])
    assert type(read_file(renamed)) is type(read_file(own))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOUND)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    generator, refused = random.Random(0), 0
    for _ in range(150):
        content = bytearray(SOUND[name])
        content[generator.randrange(len(content))] = generator.choice([0, 255, generator.randrange(256)])
        (tmp_path / name).write_bytes(content[: generator.choice([None, None, generator.randrange(len(content))])])
        try:
            read_file(tmp_path / name)
        except span.InputError:
            refused += 1
    assert refused > 20
