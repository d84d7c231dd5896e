"""The masks that readers judge. One shows the patient, so it is kept only beside its image, and goes with that."""

from base64 import b64decode

from sqlalchemy import Connection, select

from demur.review import direct, files
from demur.review.tables import decisions, outputs


def keep(connection: Connection, decision: int, image: int, question: int, png: str, time: float) -> None:
    """One for each image and version, however often it is sent. It counts towards the cap on stored images."""
    if content_of(connection, image, question) is None:
        content = b64decode(png)
        direct.insert(connection, "outputs", {"decision": decision, "image": image, "time": time, "content": content})
        files.add_to_size(connection, image, len(content))


def content_of(connection: Connection, image: int, question: int) -> bytes | None:
    query = select(outputs.c.content).join(decisions).where(outputs.c.image == image, decisions.c.question == question)
    content: bytes | None = connection.scalar(query)
    return content
