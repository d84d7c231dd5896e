"""The inbox as a destination: each result is a file in `done`, beside its image."""

import errno
from pathlib import Path, PurePath

from demur.hospital.courier import Outlet
from demur.hospital.inbox_folder import DONE, InboxFolder
from demur.review.outbox import Failure
from demur.review.parcels import Parcel
from demur.schema.outbox import Cause

ABOUT_ONE_PATH = (errno.EACCES, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


class InboxOutlet(Outlet):
    destination = "inbox"

    def __init__(self, folder: InboxFolder) -> None:
        self._folder = folder

    def deliver(self, parcel: Parcel) -> Failure | None:
        arrival = parcel.images[0].arrival
        assert arrival and arrival.file
        file = PurePath(arrival.file)
        if parcel.detail.case:
            name = PurePath(*file.parent.parts[:1], f"case.{parcel.number}.json")
        elif parcel.kind == "decision.made":
            name = PurePath(f"{file}.json")
        else:
            name = PurePath(f"{file}.verdict.{parcel.number}.json")
        try:
            self._folder.write(Path(DONE, name), parcel.as_sent(with_mask=True))
        except OSError as error:
            cause: Cause = "refused" if error.errno in ABOUT_ONE_PATH else "unreachable"
            return Failure(cause, f"The inbox cannot be written: {error.strerror}.")
        return None
