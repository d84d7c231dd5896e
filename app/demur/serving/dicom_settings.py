"""The DICOM settings that have parts: who calls, where an image goes, and where its report does."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

TITLE = r"[ -\[\]-~]{1,16}"  # ASCII, but for the backslash
ROUTED_BY = ("title", "modality", "description")


def title(text: str) -> str:
    if not re.fullmatch(TITLE, text.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return text.strip()


class Peer(NamedTuple):
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Peer":
        parts = re.fullmatch(r"(.+)@(?:\[([\w:.%]+)\]|([\w.-]+)):(\d+)", text.strip())
        if not parts or not 0 < int(parts[4]) < 2**16:
            raise ValueError("give it as AE@HOST:PORT, such as PACS@10.0.0.5:104, and an IPv6 address in brackets")
        return cls(title(parts[1]), parts[2] or parts[3], int(parts[4]))


class Caller(NamedTuple):
    title: str
    network: IPv4Network | IPv6Network | None  # None is anywhere

    @classmethod
    def parse(cls, text: str) -> "Caller":
        name, has_an_address, address = text.partition("@")
        try:
            network = ip_network(address.strip("[] "), strict=False) if has_an_address else None
        except ValueError:
            raise ValueError(
                "give each as AE, AE@ADDRESS or AE@NETWORK, such as CT1@10.0.0.0/24: no host names"
            ) from None
        return cls(title(name), network)

    def may_be_at(self, address: str) -> bool:
        return self.network is None or ip_address(address.removeprefix("::ffff:")) in self.network


class Route(NamedTuple):
    model: str
    patterns: Mapping[str, str]  # by field. All must fit, so with none it takes any image.

    @classmethod
    def parse(cls, text: str) -> "Route":
        model, _, conditions = text.partition(":")
        pairs = [condition.partition("=") for condition in conditions.split(";") if condition.strip()]
        patterns = {field.strip(): pattern.strip() for field, _, pattern in pairs}
        is_sound = len(patterns) == len(pairs) and all(patterns.values()) and patterns.keys() <= set(ROUTED_BY)
        if not model.strip() or not is_sound:
            raise ValueError(f"give each as MODEL:FIELD=PATTERN;…, with each field once, of {', '.join(ROUTED_BY)}")
        if "," in patterns.get("modality", ""):
            raise ValueError("give each modality a route of its own")
        if "title" in patterns:
            title(patterns["title"])
        return cls(model.strip(), patterns)

    def takes(self, **fields: str) -> bool:
        return all(_fits(fields[field], pattern) for field, pattern in self.patterns.items())

    def names_the_title(self, called: str) -> bool:
        return "title" in self.patterns and _fits(called, self.patterns["title"])


def _fits(value: str, pattern: str) -> bool:
    """Only `*` and `?` are special, as in a DICOM query."""
    return fnmatchcase(value.casefold(), pattern.casefold().replace("[", "[[]"))
