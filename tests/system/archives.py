"""Archives that are made member by member."""

import io
import tarfile
import zipfile

MTIME = 1_700_000_000


def member(name, content=b"", kind=tarfile.REGTYPE, target="", mode=None):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.linkname, info.mtime = kind, len(content), target, MTIME
    info.mode = mode or (0o755 if kind == tarfile.DIRTYPE else 0o644)
    return info, content


def folder(name, mode=None):
    return member(name, kind=tarfile.DIRTYPE, mode=mode)


def symlink(name, target):
    return member(name, kind=tarfile.SYMTYPE, target=target)


def hard_link(name, target):
    return member(name, kind=tarfile.LNKTYPE, target=target)


def tar_of(members, compression=""):
    """Of a list of members, or of files' contents by name."""
    if isinstance(members, dict):
        members = [member(*each) for each in members.items()]
    made = io.BytesIO()
    with tarfile.open(fileobj=made, mode=f"w:{compression}") as archive:
        for info, content in members:
            archive.addfile(info, io.BytesIO(content))
    return made.getvalue()


def zip_of(contents, method=zipfile.ZIP_DEFLATED):
    made = io.BytesIO()
    with zipfile.ZipFile(made, "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return made.getvalue()


def saved(site, name, content):
    (site.root / name).write_bytes(content)
    return site.root / name


def flipped(content, offset):
    changed = bytearray(content)
    changed[offset] ^= 0x10
    return bytes(changed)
