"""Store documents at the DICOM peer, over one association for as long as any are due. It runs in a child process."""

from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from demur.hospital import tls
from demur.hospital.chore import without_its_message
from demur.hospital.documents import REPORT_CLASS, document_for
from demur.hospital.peer import Link
from demur.hospital.transport import MAX_PDU_BYTES, limit_reading, silence_the_libraries
from demur.review.outbox import Failure
from demur.review.parcels import Parcel

SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
OUT_OF_RESOURCES = range(0xA700, 0xA800)


class Sender:
    def __init__(self, link: Link) -> None:
        self._link, self._tls = link, tls.for_the_peer(*link.tls_files)
        self._name = f"The DICOM peer {link.peer.title} at {link.peer.host}:{link.peer.port}"
        self._entity = entity = AE(link.own_title)
        entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = link.timeout_seconds
        for sop_class in (REPORT_CLASS, uid.SegmentationStorage):
            entity.add_requested_context(sop_class, SYNTAXES)
        self._association: Association | None = None
        self._has_connected = False
        silence_the_libraries()

    def send(self, parcel: Parcel) -> Failure | None:
        """No failure quotes the peer's own comment, which may name the patient."""
        if not (self._association and self._association.is_established) and (failure := self._associate()):
            return failure
        assert self._association
        try:
            document = document_for(parcel, self._link.institution)
        except Exception as error:
            return Failure("faulty", f"Demur could not write it: {without_its_message(error)}")
        if all(context.abstract_syntax != document.SOPClassUID for context in self._association.accepted_contexts):
            return Failure("refused", f"{self._name} does not take {document.SOPClassUID.name}.")
        try:
            status = self._association.send_c_store(document).get("Status")
        except RuntimeError:  # the association has just ended
            status = None
        if status is None:
            return Failure("refused", f"{self._name} broke off, or gave no answer in time.")
        if code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING):
            return None
        meaning = ": out of resources" if status in OUT_OF_RESOURCES else ""
        return Failure("refused", f"{self._name} answered with status {status:04X}{meaning}.")

    def release(self) -> None:
        if self._association:
            self._association.release()

    def _associate(self) -> Failure | None:
        peer, self._has_connected = self._link.peer, False
        try:
            association = self._association = self._entity.associate(
                peer.host,
                peer.port,
                ae_title=peer.title,
                tls_args=(self._tls, peer.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._connected)],
            )
        except OSError:
            return Failure("unreachable", f"{self._name} cannot be found by that name.")
        if association.is_established:
            return None
        if association.is_rejected and (reply := association.acceptor.primitive):
            return Failure("unreachable", f"{self._name} rejects {self._link.own_title}: {reply.reason_str}.")
        if association.rejected_contexts:
            return Failure("unreachable", f"{self._name} does not take {REPORT_CLASS.name}.")
        if self._has_connected:
            return Failure("unreachable", f"{self._name} opened no association. Does it want TLS?")
        certificate = ", or its TLS certificate is not trusted" if self._tls else ""
        return Failure("unreachable", f"{self._name} cannot be reached{certificate}.")

    def _connected(self, event: evt.Event) -> None:
        self._has_connected, seconds = True, self._link.timeout_seconds
        limit_reading(event.assoc, max_bytes=MAX_PDU_BYTES, pause_seconds=seconds, seconds=seconds)
