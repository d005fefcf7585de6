"""What is shown of a camera's address, and what FFmpeg gets."""

from urllib.parse import unquote, urlsplit

import pytest

from jaxnet.image.addresses import output_stem, shown_name, with_quoted_login


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        (
            "rtsp://viewer:secret@10.0.0.2:554/Streaming/Channels/101",
            "rtsp://10.0.0.2:554/Streaming/Channels/101",
        ),
        ("rtsp://viewer:secret@[::1]", "rtsp://[::1]"),
        (
            "http://cam/videostream.cgi?user=viewer&pwd=123&channel=2",
            "http://cam/videostream.cgi?***&***&channel=2",
        ),
        ("rtsp://cam/user=viewer_password=secret_channel=1_stream=0.sdp", "rtsp://cam/***"),
        ("rtsps://cam:7441/secretToken?enableSrtp", "rtsps://cam:7441/***?***"),
        ("http://cam/live/viewer/1234/7.ts", "http://cam/live/***/***/7.ts"),
        ("https://cam/secret/holiday.mp4?signature=secret", "https://cam/***/holiday.mp4?***"),
        ("http://cam/video?pwd=my@secret", "http://***"),
        ("rtsp://viewer:secret@secret/secret@cam/live", "rtsp://***"),
        ("viewer:secret@10.0.0.2/live", "***"),
        ("rtsp:/viewer:secret@10.0.0.2/live", "***"),
        ("clips/12:30 @home.mp4", "clips/12:30 @home.mp4"),
    ],
)
def test_no_credential_is_shown(address, shown):
    assert shown_name(address) == shown
    assert "secret" not in output_stem(address)


@pytest.mark.parametrize(
    "password", ["a@b", "a/b", "12/b", "a?b", "12#b", "a:b", "a b", "100%", "a@b/c", "é+[]"]
)
def test_a_password_may_be_typed_as_it_is_or_encoded(password):
    typed = f"rtsp://viewer:{password}@10.0.0.2:554/live?channel=1"
    quoted = with_quoted_login(typed)
    parts = urlsplit(quoted)
    assert (parts.username, unquote(parts.password), parts.hostname) == ("viewer", password, "10.0.0.2")
    assert with_quoted_login(quoted) == quoted
    assert shown_name(typed) == shown_name(quoted) == "rtsp://10.0.0.2:554/live?channel=1"
