"""Selects the USB device to program.

By default, openFPGALoader opens the first device with its cable's IDs, which many boards share.
Over JTAG it then compares the chip's IDCODE with the bitstream's; on an iCE40 it checks nothing.
"""

import re
from dataclasses import dataclass

from patchwire.boards.board import Board
from patchwire.boards.catalog import get_known_boards
from patchwire.errors import HardwareError, InputError

from .tool import LOADER, NO_DEVICE_MESSAGE, PERMISSION_MESSAGE, run_loader

DFU_CABLE = "dfu"
_DEFAULT_CABLE = "ft2232"  # openFPGALoader's, for a board that names none
_FTDI_VENDOR_ID = 0x0403
# Bus, address, vendor and product IDs; then the probe type and the descriptors, without delimiters.
_SCAN_ROW = re.compile(r"^(\d+) +(\d+) +0x(\w{4}):0x(\w{4}) +\S+ *(.*)$", re.M)


@dataclass(frozen=True)
class Cable:
    name: str
    usb_id: tuple[int, int]


@dataclass(frozen=True)
class UsbDevice:
    bus: int
    address: int
    usb_id: tuple[int, int]
    description: str  # the manufacturer, serial number and product strings

    @property
    def location(self) -> str:
        """Without leading zeros, which openFPGALoader 0.10 reads as octal."""
        return f"{self.bus}:{self.address}"

    def has_description(self, text: str | None) -> bool:
        return bool(text and text.casefold() in self.description.casefold())


def find_cable(board: Board) -> Cable:
    """Return the cable that openFPGALoader uses for ``board.loader``."""
    boards, cables = (_read_table(option) for option in ("--list-boards", "--list-cables"))
    # An unsupported board is reported by the command that loads it.
    name = boards.get(board.loader or "")
    name = name if name in cables else _DEFAULT_CABLE
    vendor, _, product = cables.get(name, "0:0").partition(":")
    return Cable(name, (int(vendor, 16), int(product, 16)))


def select_usb_device(board: Board, cable: Cable, location: str | None) -> UsbDevice | None:
    """Return the device at ``location``, or else the only one that can be ``board``.

    Return ``None`` for a cable other than FTDI's, for which ``--busdev-num`` may be ignored.
    """
    if cable.usb_id[0] != _FTDI_VENDOR_ID:
        if location is not None:
            raise InputError(f"--usb-device needs an FTDI cable; {board.name} has {cable.name}.")
        return None
    scan = run_loader(["--scan-usb"]).output
    devices = [device for device in _parse_scan(scan) if device.usb_id == cable.usb_id]
    # A device that cannot be opened gets an error in place of its row.
    has_inaccessible_device = "= {:#06x}:{:#06x}".format(*cable.usb_id) in scan
    description = _get_usb_description(board)
    is_identified = any(device.has_description(description) for device in devices)
    if has_inaccessible_device and not (is_identified or (location and devices)):
        raise HardwareError(PERMISSION_MESSAGE.format(board=board.name))
    if not devices:
        raise HardwareError(NO_DEVICE_MESSAGE.format(board=board.name))
    device = (
        _identify_device(board, devices) if location is None else _get_device(location, devices)
    )
    is_known = any(device.has_description(b.usb_description) for b in get_known_boards().values())
    if description and is_known and not device.has_description(description):
        raise HardwareError(
            f"USB device {device.location} is not the {board.name}: it is {device.description}."
        )
    if device.bus == 0 and (len(devices) > 1 or has_inaccessible_device):
        raise HardwareError(
            f"{LOADER} cannot select a device on USB bus 0. Unplug the other FTDI devices."
        )
    return device


def _read_table(option: str) -> dict[str, str]:
    """Map the first column of a listing to its second."""
    return dict(re.findall(r"^(\S+) +(\S+)", run_loader([option]).output, re.M)[1:])


def _parse_scan(scan: str) -> list[UsbDevice]:
    return [
        UsbDevice(
            int(bus), int(address), (int(vendor, 16), int(product, 16)), " ".join(text.split())
        )
        for bus, address, vendor, product, text in _SCAN_ROW.findall(scan)
    ]


def _get_usb_description(board: Board) -> str | None:
    """Version 0.1.0's build directories do not record it."""
    return board.usb_description or get_known_boards().get(board.name, board).usb_description


def _identify_device(board: Board, devices: list[UsbDevice]) -> UsbDevice:
    if description := _get_usb_description(board):
        candidates = [device for device in devices if device.has_description(description)]
        reason = f"No USB device has {description!r} in its descriptors"
    else:
        candidates = [] if board.chip.family == "ice40" else devices
        reason = f"{board.name} sets no usb_description, and an iCE40 has no ID to check"
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        reason = f"{len(candidates)} USB devices may be the {board.name}"
    raise HardwareError(
        f"{reason}. Nothing was loaded. If one of these is the board, select it:"
        f"{_format_devices(candidates or devices)}"
    )


def _get_device(location: str, devices: list[UsbDevice]) -> UsbDevice:
    for device in devices:
        if device.location == re.sub(r"\b0+(?=\d)", "", location):
            return device
    raise InputError(
        f"--usb-device {location} is not the BUS:ADDRESS of a suitable device. Choose from:"
        f"{_format_devices(devices)}"
    )


def _format_devices(devices: list[UsbDevice]) -> str:
    return "".join(f"\n  --usb-device {d.location}  ({d.description})" for d in devices)
