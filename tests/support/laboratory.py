"""A real server with three reviewers and a head of laboratory."""

from contextlib import ExitStack, contextmanager

from demur.client import Client
from support.servers import serve_in_thread
from support.traffic import shape

READERS = ("first", "second", "third")
KEYS = {"reviewer_keys": ",".join(f"{name}:{name}-key" for name in READERS), "operator_keys": "head:head-key"}


@contextmanager
def laboratory(predictor, database, **settings):
    """The server gains a client for each of them, by name."""
    with ExitStack() as stack:
        server = stack.enter_context(
            serve_in_thread([predictor], **KEYS | {"database": database, "audit_rate": 1} | settings)
        )
        for name in (*READERS, "head"):
            setattr(server, name, stack.enter_context(Client(server.url, api_key=f"{name}-key")))
        yield server


def an_answer(predictor, client, label=None, **options):
    """To a new image that the model is sure of."""
    image = next(image for image, _ in iter(lambda: shape(label), None) if not predictor.predict(image).abstain)
    return client.predict(image, **options)


def waiting_for(client, **options):
    return [review.decision_id for review in client.reviews(limit=500, **options).reviews]
