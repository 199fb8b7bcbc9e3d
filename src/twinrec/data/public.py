"""Public data sets by name. They belong to their publishers, and are fetched on request."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from twinrec.errors import TwinrecError

Part = Literal["train", "test"]

_GITHUB = "https://raw.githubusercontent.com"
_LIGHTGCN = f"{_GITHUB}/kuandeng/LightGCN/b067ec05f16a24e0e1efe63cd82385f0c469af20/Data"
_SELFREC = f"{_GITHUB}/Coder-Yu/SELFRec/5b0229423cb1c727e85a704d63e460368c8b9dde/dataset"
_BERT4REC = f"{_GITHUB}/FeiSun/BERT4Rec/615eaf2004abecda487a38d5b0c72f3dcfcae5b3/data"


@dataclass(frozen=True)
class File:
    name: str
    rows: int  # The only check of a file whose checksum is not known.
    checksum: str | None = None
    member: str | None = None  # The log inside a zip archive.


@dataclass(frozen=True)
class DataSet:
    address: str
    train: File
    test: File | None = None  # With none, a fixed random fifth of each user's pairs is the test.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_unsplit(self) -> bool:
        return self.test is None

    def fetch(self, name: str, part: Part) -> Path:
        """Find the part's file under TWINREC_DATA/name, or download it once."""
        file = self._file(part)
        if folder := os.environ.get("TWINREC_DATA"):
            path = Path(folder, name, Path(file.member or file.name).name).expanduser()
            if path.is_file():
                _verify(path, file)
                return path
        return self._download(name, file)

    def check_rows(self, name: str, part: Part, rows: int) -> None:
        file = self._file(part)
        if rows != file.rows:
            raise TwinrecError(
                f"{self.fetch(name, part)} has {rows:,} rows where the published file has "
                f"{file.rows:,}; delete it to download it again"
            )

    def _file(self, part: Part) -> File:
        return self.test if self.test and part == "test" else self.train

    def _download(self, name: str, file: File) -> Path:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        url = f"{self.address}/{file.name}"
        folder = Path(os.environ.get("TWINREC_CACHE") or pooch.os_cache("twinrec"), name)
        unzip = pooch.Unzip([file.member]) if file.member else None
        try:
            found = pooch.retrieve(url, file.checksum, file.name, folder, processor=unzip)
        except ValueError:
            raise TwinrecError(f"{url} does not have the published checksum") from None
        except OSError as error:
            raise TwinrecError(
                f"cannot download {url} ({type(error).__name__}); "
                f"put a copy in $TWINREC_DATA/{name}/"
            ) from None
        return Path(found[0] if unzip else found)


def _verify(path: Path, file: File) -> None:
    if file.checksum:
        algorithm, expected = file.checksum.split(":")
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, algorithm).hexdigest() != expected:
                raise TwinrecError(
                    f"{path} does not have the published checksum; "
                    "replace it, or give its path to read it as it is"
                )


def _lightgcn(name: str, train: tuple[int, str], test: tuple[int, str]) -> DataSet:
    files = File("train.txt", *train), File("test.txt", *test)
    return DataSet(f"{_LIGHTGCN}/{name}", *files, {"layout": "adjacency"})


PUBLIC = {
    "yelp2018": _lightgcn(
        "yelp2018",
        (1_237_259, "sha256:1e9568725a9e833d0ac3bae01c94cd95367f73b3bb6104fd26b5f65ea5054093"),
        (324_147, "sha256:9cd9b37926cd1447a06625ffa7914527573fb097c10cb0bbdb1d1b8ded3742fe"),
    ),
    "gowalla": _lightgcn(
        "gowalla",
        (810_128, "sha256:7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62"),
        (217_242, "sha256:099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3"),
    ),
    "amazon-book": _lightgcn(
        "amazon-book",
        (2_380_730, "md5:c916ecac04ca72300a016228258b41ed"),
        (603_378, "md5:30f8ccfea18d25007ba9fb9aba4e174d"),
    ),
    "ifashion": DataSet(
        f"{_SELFREC}/iFashion",
        File("train.txt", 1_255_447),
        File("test.txt", 352_366),
        {"layout": "rows"},
    ),
    "steam": DataSet(_BERT4REC, File("steam.txt", 3_488_885)),
    "ml-1m": DataSet(
        "https://files.grouplens.org/datasets/movielens",
        File("ml-1m.zip", 1_000_209, member="ml-1m/ratings.dat"),
    ),
}
