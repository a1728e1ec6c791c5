"""The jobs that take an image or a series from waiting to a published result."""

from collections.abc import Callable

from firstread.errors import GoneError
from firstread.node.context import Context
from firstread.node.delivery import Courier
from firstread.node.patience import patiently
from firstread.node.recording import guarded, origin_of, record, unfinished
from firstread.state.studies import forget_images
from firstread.state.tables import images


def run(
    analyse: Callable[[Context, str], None], context: Context, courier: Courier, image_id: str
) -> None:
    try:
        patiently(f"Analysing {image_id}", lambda: analyse(context, image_id))
    except GoneError:
        with context.database.writing() as connection:
            forget_images(connection, images.c.id == image_id)
    else:
        courier.publish(image_id)


def analyse_image(context: Context, image_id: str) -> None:
    if image := unfinished(context, image_id):
        engine, source = context.engine, context.door.source(image.location)
        analysis = guarded(image, lambda: engine.analyse(source, origin_of(image)))
        record(context, engine.settings, image, analysis)
