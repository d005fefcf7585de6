"""The font of the pictures that commands write."""

from jaxnet.image.fonts import using_font as using_font
