"""Images and PDFs as a model takes them. What it cannot take becomes a note, so that no file blocks a session."""

import io
from collections import OrderedDict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule.codecs.profiles import Profile
from ferrule.messages import Media, mime_of

if TYPE_CHECKING:
    from PIL.Image import Image

PDF = "application/pdf"
MAX_PIXELS = 89_000_000
"""Reading a larger image would take over a gigabyte of memory."""

# Pillow reads others too, some of them by running another program.
_READ_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_KEPT_CONVERSIONS = 16
_converted: OrderedDict[tuple[int, Profile], Media] = OrderedDict()


class Unfit(Exception):
    """Says why a file cannot be sent."""


def fit(media: Media, profile: Profile) -> Media:
    """`media` under the type that its bytes have, converted and scaled down where the model needs that."""
    if media.url:
        return media
    if not media.data:
        raise Unfit("the file is empty")
    if (mime := mime_of(media.data)) and mime != media.mime:
        media = replace(media, mime=mime)
    if not media.mime.startswith("image/"):
        return media
    too_heavy = len(media.data) > profile.max_image_bytes
    is_taken = media.mime in profile.image_types and not too_heavy
    try:
        from PIL import Image
    except ImportError:
        if is_taken:
            return media  # If it has too many pixels, the host's refusal becomes a note.
        change = "scaling it down" if too_heavy else f"converting it from {media.mime}"
        raise Unfit(f"{change} needs Ferrule's 'images' extra") from None
    try:
        image = Image.open(io.BytesIO(media.data), formats=_READ_FORMATS)
    except Image.DecompressionBombError:
        raise Unfit(f"the image has over {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError):
        if is_taken:
            return media  # The host may read what Pillow cannot.
        raise Unfit("the image is too large" if too_heavy else f"the model takes no {media.mime}") from None
    if is_taken and max(image.size) <= profile.max_image_pixels and image.get_format_mimetype() == media.mime:
        return media
    if image.width * image.height > MAX_PIXELS:
        raise Unfit(f"the image has over {MAX_PIXELS:,} pixels")
    # Every turn of a session sends the image again.
    key = hash(media), profile
    if (converted := _converted.get(key)) is None:
        try:
            converted = _converted[key] = _convert(media, image, profile)
        except (OSError, ValueError, SyntaxError):
            raise Unfit("the image is damaged") from None
        if len(_converted) > _KEPT_CONVERSIONS:
            _converted.popitem(last=False)
    return converted


def _convert(media: Media, image: "Image", profile: Profile) -> Media:
    from PIL import ImageOps

    # PNG keeps the text of a screenshot sharp. A photograph would be many times as large in it.
    kind = "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
    image = ImageOps.exif_transpose(image).convert("RGBA" if image.has_transparency_data else "RGB")
    side = profile.max_image_pixels
    while True:
        image.thumbnail((side, side))
        image.save(saved := io.BytesIO(), kind)
        if saved.tell() <= profile.max_image_bytes:
            return replace(media, mime=f"image/{kind.lower()}", data=saved.getvalue())
        side = int(max(image.size) * 0.9 * (profile.max_image_bytes / saved.tell()) ** 0.5)
