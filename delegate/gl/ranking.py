"""Ranks EGL's devices before any is opened, since opening one wakes a sleeping GPU."""

import os
from dataclasses import dataclass
from pathlib import Path

_DRM_CLASS = Path("/sys/class/drm")
_NVIDIA, _AMD, _INTEL = 0x10DE, 0x1002, 0x8086
_INTEL_INTEGRATED_ADDRESS = "0000:00:02.0"


@dataclass(frozen=True)
class Candidate:
    """A device as EGL lists it. Two drivers may each list the same GPU."""

    index: int
    extensions: frozenset[str]
    node: str | None
    """The path of the device's file in /dev/dri."""


@dataclass(frozen=True, order=True)
class _Card:
    """A GPU on the PCI bus, as Linux describes it."""

    address: str
    vendor: int
    model: int
    is_boot_display: bool
    memory: int
    """The size of the VRAM in bytes. Only amdgpu reports it."""


def best_first(candidates: list[Candidate]) -> list[Candidate]:
    """Sorts devices: DRI_PRIME's choice first, then discrete GPUs, the rest, and software."""
    cards = {candidate: _card_of(candidate.node) for candidate in candidates}
    chosen = _prime_choice(os.environ.get("DRI_PRIME", ""), sorted({*filter(None, cards.values())}))

    def rank(candidate: Candidate) -> tuple[int, ...]:
        card = cards[candidate]
        return (
            "EGL_MESA_device_software" not in candidate.extensions,
            card is not None and card == chosen,
            "EGL_NV_device_cuda" in candidate.extensions,
            *(_rank_of(card) if card else ()),
        )

    return sorted(candidates, key=rank, reverse=True)


def _rank_of(card: _Card) -> tuple[int, ...]:
    """Returns a sort key that is higher for cards that are likely to be discrete.

    An AMD GPU ranks above Intel's integrated one. Of two AMD GPUs, the one with more VRAM wins.
    """
    is_arc = card.vendor == _INTEL and card.address != _INTEL_INTEGRATED_ADDRESS
    return card.vendor == _NVIDIA or is_arc, card.vendor == _AMD, card.memory


def _prime_choice(prime: str, cards: list[_Card]) -> _Card | None:
    """Returns the card that DRI_PRIME names: by number, by PCI address, or by vendor and model.

    Mesa itself ignores the variable when a program picks an EGL device.
    """
    prime = prime.removesuffix("!").lower()
    if prime.isdecimal() and cards:
        default_first = sorted(cards, key=lambda card: not card.is_boot_display)
        return default_first[min(int(prime), len(cards) - 1)]
    for card in cards:
        tag = "pci-" + card.address.replace(":", "_").replace(".", "_")
        if prime in (tag, f"{card.vendor:04x}:{card.model:04x}"):
            return card
    return None


def _card_of(node: str | None) -> _Card | None:
    if not node:
        return None
    folder = (_DRM_CLASS / Path(node).name / "device").resolve()

    def number(name: str) -> int:
        try:
            return int((folder / name).read_text(), 0)
        except (OSError, ValueError):
            return 0

    if not number("vendor"):
        return None
    return _Card(
        address=folder.name,
        vendor=number("vendor"),
        model=number("device"),
        is_boot_display=number("boot_vga") == 1,
        memory=number("mem_info_vram_total"),
    )
