"""A model's files: their hash, and whether loading them could run code. These calls block."""

import functools
import hashlib
import re
import zipfile
from pathlib import Path

_HEAD = 16
# These hold pickles whatever their first bytes say.
_PICKLES = frozenset({".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".joblib", ".dill"})
_BESIDE_WEIGHTS = frozenset({".json", ".txt", ".md", ".model", ".jinja", ".tiktoken", ".yaml", ".png", ".jpg"})


def digest_of(path: Path) -> str:
    """SHA-256 of a file, or of a folder's list of names and hashes. Only changed files are read again."""
    hashes = {}
    for file in _files(path):
        stat = file.stat()
        hashes[file] = _hash(file, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if path in hashes:
        return hashes[path]
    listing = "".join(f"{digest}  {file.relative_to(path).as_posix()}\n" for file, digest in hashes.items())
    return hashlib.sha256(listing.encode()).hexdigest()


def named_digest(path: str | None) -> str | None:
    """The hash in a file's own name, as Ollama stores weights."""
    named = re.search(r"sha256[-:]([0-9a-f]{64})$", path or "")
    return named[1] if named else None


def formats_of(path: Path) -> dict[str, str]:
    """By file name: gguf, safetensors, onnx, pickle, code or unknown. Tokenizers and settings are left out."""
    root = path if path.is_dir() else path.parent
    formats = {file.relative_to(root).as_posix(): _format(file) for file in _files(path)}
    return {name: found for name, found in formats.items() if found}


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts))


@functools.lru_cache(maxsize=1024)
def _hash(file: Path, *_version: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _format(file: Path) -> str | None:
    with file.open("rb") as stream:
        head = stream.read(_HEAD)
    suffix = file.suffix.lower()
    if suffix in _PICKLES:
        return "pickle"
    if head.startswith(b"GGUF"):
        return "gguf"
    if head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= file.stat().st_size - 8:
        return "safetensors"
    if re.match(rb"\x80[\x02-\x05]", head) or (head.startswith(b"PK") and _zips_a_pickle(file)):
        return "pickle"
    if suffix == ".py":
        return "code"
    if suffix == ".onnx" and head.startswith(b"\x08"):
        return "onnx"
    return None if suffix in _BESIDE_WEIGHTS or file.stem.upper() in ("LICENSE", "NOTICE") else "unknown"


def _zips_a_pickle(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False
