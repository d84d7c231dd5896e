"""Post results to the operator's address, signed as Standard Webhooks (standardwebhooks.com) says."""

import ssl
from datetime import UTC, datetime
from itertools import islice

import httpx
import standardwebhooks

from demur import __version__
from demur.hospital.courier import Outlet
from demur.review.outbox import Failure
from demur.review.parcels import Parcel
from demur.schema.outbox import Cause
from demur.serving.settings import Settings

BUSY_OR_DOWN = (429, 502, 503, 504)
PIECES_READ = 4  # of a reply's body, which says nothing. Reading an ordinary one keeps the connection.


class Webhook(Outlet):
    destination = "webhook"

    def __init__(self, settings: Settings) -> None:
        assert settings.webhook is not None
        self._url = settings.webhook.get_secret_value()
        self._signers = [standardwebhooks.Webhook(secret.get_secret_value()) for secret in settings.webhook_secret]
        self._client = httpx.Client(
            follow_redirects=False,
            trust_env=False,  # a proxy that is meant for the internet must not see results
            verify=ssl.create_default_context(),  # the system's authorities, among which a hospital's own may be
            timeout=settings.delivery_timeout_seconds,
            headers={"content-type": "application/json", "user-agent": f"Demur/{__version__}"},
        )

    def deliver(self, parcel: Parcel) -> Failure | None:
        body, now = parcel.as_sent().model_dump_json(), datetime.now(UTC)
        headers = {
            "webhook-id": parcel.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(parcel.id, now, body) for signer in self._signers),
        }
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as reply:
                list(islice(reply.iter_raw(), PIECES_READ))
        except httpx.ConnectError as error:
            return Failure("unreachable", f"The webhook cannot be reached: {error}")
        except httpx.TransportError as error:  # whose message may quote the reply
            return Failure("unreachable", f"The webhook gave no answer: {type(error).__name__}.")
        if reply.is_success:
            return None
        advice = " Redirects are not followed: give --webhook the final address." if reply.is_redirect else ""
        cause: Cause = "unreachable" if reply.status_code in BUSY_OR_DOWN else "refused"
        return Failure(cause, f"The webhook answered with status {reply.status_code}.{advice}")

    def close(self) -> None:
        self._client.close()
