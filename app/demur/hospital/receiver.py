"""The DICOM port: a storage service that answers C-ECHO and C-STORE."""

import logging
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from pydicom import Dataset, uid
from pydicom.pixels import get_decoder
from pynetdicom import build_context, evt
from pynetdicom.pdu_primitives import A_ASSOCIATE, SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from demur.decision import Upload
from demur.errors import DemurError, ImageError, InferenceError
from demur.hospital.chore import without_its_message
from demur.hospital.header import read_instance
from demur.hospital.instance import Instance
from demur.hospital.intake import Intake, Outcome, reason_for
from demur.hospital.transport import Server, silence_the_libraries
from demur.serving.dicom_settings import Caller, Route

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# Why an association is rejected: for good, by the user of the service, and for which title (PS3.8 9.3.4).
UNKNOWN_CALLER, UNKNOWN_TITLE = (1, 1, 3), (1, 1, 7)
FAILURES_REMEMBERED = 1000
SERVICES = (StorageServiceClass, VerificationServiceClass)


class Receiver:
    def __init__(self, intake: Intake) -> None:
        self._intake, self._settings = intake, intake.settings
        self._callers = [Caller.parse(entry) for entry in self._settings.dicom_callers]
        self._routes = [Route.parse(entry) for entry in self._settings.dicom_route]
        served = [predictor.name for predictor in intake.core.registry]
        if unknown := [route.model for route in self._routes if route.model not in served]:
            raise DemurError(f"--dicom-route names {unknown[0]!r}, which is not served. Use: {', '.join(served)}.")
        self._routes = self._routes or [Route(served[0], {})]
        self._is_closing, self._in_hand, self._changed = False, 0, threading.Condition()
        self._failed_once: deque[str] = deque(maxlen=FAILURES_REMEMBERED)  # by key: the model failed on them
        silence_the_libraries()
        intake.announce("dicom")
        self._server = self._listen()
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.1,), name="receiver", daemon=True)
        self.port: int = self._server.server_address[1]
        over_tls = ", over TLS" if self._server.tls else ""
        log.info("Taking DICOM as %s on port %d%s.", self._settings.dicom_title, self.port, over_tls)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """The images in hand get their answers. Later ones are told to come again."""
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()
        with self._changed:
            self._is_closing = True
            self._changed.wait_for(lambda: not self._in_hand, self._settings.request_timeout_seconds)
        self._server.hang_up()

    def _listen(self) -> Server:
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_REQUESTED, self._negotiate),
            (evt.EVT_SOP_COMMON, _unknown_classes_are_for_storage),
            (evt.EVT_C_STORE, self._store),
        ]
        try:
            return Server(self._settings, self._is_known, handlers)
        except OSError as error:
            address = f"{self._settings.host}:{self._settings.dicom_port}"
            raise DemurError(f"Cannot take DICOM on {address}: {error.strerror}.") from None

    # Associations

    def _is_known(self, address: str) -> bool:
        if self._callers and not any(caller.may_be_at(address) for caller in self._callers):
            log.warning("Refused DICOM from %s, which --dicom-callers does not name.", address)
            return False
        return True

    def _negotiate(self, event: evt.Event) -> None:
        """If this raised, pynetdicom would go on, but with no context to accept."""
        association, request = event.assoc, event.assoc.requestor.primitive
        assert request is not None
        if rejection := self._why_not(request, association.requestor.address):
            association.acse.send_reject(*rejection)
            association.kill()
        else:
            association.acceptor.supported_contexts = _acceptable(request.presentation_context_definition_list)

    def _why_not(self, request: A_ASSOCIATE, address: str) -> tuple[int, int, int] | None:
        calling, called = request.calling_ae_title, request.called_ae_title
        if self._callers and not any(caller.title == calling and caller.may_be_at(address) for caller in self._callers):
            log.warning("Refused DICOM from %r at %s, which --dicom-callers does not name.", calling, address)
            return UNKNOWN_CALLER
        if called != self._settings.dicom_title and not any(route.names_the_title(called) for route in self._routes):
            log.warning(
                "Refused DICOM from %r at %s, which called %r, and not Demur's title.", calling, address, called
            )
            return UNKNOWN_TITLE
        return None

    # Instances

    def _store(self, event: evt.Event) -> Dataset:
        with self._changed:
            if self._is_closing:
                return _status(OUT_OF_RESOURCES, "Demur is shutting down.")
            self._in_hand += 1
        try:
            return self._answer(event)
        finally:
            with self._changed:
                self._in_hand -= 1
                self._changed.notify_all()

    def _answer(self, event: evt.Event) -> Dataset:
        request, content = event.assoc.requestor.primitive, event.encoded_dataset()
        assert request is not None
        limit = self._settings.max_body_bytes
        is_too_large = len(content) > limit
        try:
            outcome = self._take(content[:limit], request, is_whole=not is_too_large)
        except Exception as error:
            self._intake.count("dicom", "deferred")
            if isinstance(error, InferenceError) or not isinstance(error, DemurError):
                cause = error if isinstance(error, DemurError) else without_its_message(error)
                log.error("An image from %r got no decision: %s", request.calling_ae_title, cause)
            return _status(OUT_OF_RESOURCES, "Demur is busy, or cannot record it. Send it again.")
        self._intake.count("dicom", outcome)
        if is_too_large and outcome == "unreadable":
            return _status(CANNOT_UNDERSTAND, f"It is over the limit of {limit:,} bytes.")
        return _status(SUCCESS)

    def _take(self, content: bytes, request: A_ASSOCIATE, *, is_whole: bool) -> Outcome:
        """It raises unless the instance is on record, or is of no concern."""
        instance = read_instance(content)
        if not instance.is_an_image:
            return "no_image"
        model = self._model_for(instance, request.called_ae_title)
        if model is None:
            return "unrouted"
        study, arrival = instance.header["StudyInstanceUID"], self._intake.arrival_of(instance)
        upload = Upload(content, source=request.calling_ae_title, case=study, model=model, arrival=arrival)
        try:
            return self._record(upload, is_whole=is_whole)
        except Exception:
            self._intake.note_deferred(upload)
            raise

    def _record(self, upload: Upload, *, is_whole: bool) -> Outcome:
        reason = self._intake.too_large()
        if is_whole:
            try:
                return self._intake.decide(upload)
            except ImageError as error:
                reason = reason_for(error)
            except InferenceError as error:
                assert upload.arrival
                if upload.arrival.key not in self._failed_once:
                    self._failed_once.append(upload.arrival.key)
                    raise
                reason = str(error)  # or one image could block its sender's queue for ever
        self._intake.note_unreadable(upload, reason)
        return "unreadable"

    def _model_for(self, instance: Instance, called: str) -> str | None:
        fields = {"title": called, "modality": instance.header.get("Modality", ""), "description": instance.description}
        model = next((route.model for route in self._routes if route.takes(**fields)), None)
        if model is None:
            is_a_code = re.fullmatch("[A-Z]{2,4}", fields["modality"])  # other text might be anything
            _warn_once_of_no_route(called, fields["modality"] if is_a_code else "another")
        return model


@lru_cache
def _warn_once_of_no_route(called: str, modality: str) -> None:
    log.warning("No --dicom-route takes an image sent to %r with modality %s. Such are skipped.", called, modality)


def _acceptable(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Any class that is stored, in any syntax that can be decoded. The sender's order counts, so it need not recode."""
    syntaxes: dict[uid.UID, list[str]] = defaultdict(list)
    for context in proposed:
        sop_class = uid.UID(context.abstract_syntax or "")
        if _is_unknown(sop_class) or issubclass(uid_to_service_class(sop_class), SERVICES):
            syntaxes[sop_class] += [syntax for syntax in context.transfer_syntax if _can_be_decoded(syntax)]
    return [build_context(sop_class, its_own) for sop_class, its_own in syntaxes.items() if its_own]


def _can_be_decoded(syntax: uid.UID) -> bool:
    with suppress(NotImplementedError):
        return get_decoder(syntax).is_available
    return False


def _is_unknown(sop_class: uid.UID) -> bool:
    """As a vendor's own class is, or a retired one."""
    return uid_to_service_class(sop_class) is ServiceClass


def _unknown_classes_are_for_storage(event: evt.Event) -> dict[uid.UID, SOPClassCommonExtendedNegotiation]:
    """Or pynetdicom would abort at their first instance."""
    services = {}
    for context in event.assoc.acceptor.supported_contexts:
        if context.abstract_syntax and _is_unknown(context.abstract_syntax):
            service = services[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            service.sop_class_uid, service.service_class_uid = context.abstract_syntax, StorageServiceClass.uid
    return services


def _status(code: int, comment: str | None = None) -> Dataset:
    status = Dataset()
    status.Status = code
    if comment:
        status.ErrorComment = comment
    return status
